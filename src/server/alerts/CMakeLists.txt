laggard_module(alerts PUBLIC laggard_server laggard_http PRIVATE nlohmann_json::nlohmann_json)
