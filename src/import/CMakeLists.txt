laggard_module(import PUBLIC laggard_model PRIVATE simdjson::simdjson nlohmann_json::nlohmann_json)
