# Modelled jobs on stand-in nodes, through the real sensors and the built command.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
laggard_test(scenarios_test SOURCES ${sources}
  LINK laggard_fake_node laggard_recording laggard_sim nlohmann_json::nlohmann_json)
add_dependencies(scenarios_test product)
