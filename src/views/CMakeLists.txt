laggard_module(views PUBLIC laggard_diagnosis laggard_report
  PRIVATE nlohmann_json::nlohmann_json TEST_LINK laggard_recording laggard_sim)
