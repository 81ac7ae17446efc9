laggard_module(client COLD PUBLIC laggard_http laggard_report laggard_config
  PRIVATE nlohmann_json::nlohmann_json)
