laggard_module(api PUBLIC laggard_alerts laggard_mcp PRIVATE nlohmann_json::nlohmann_json)
