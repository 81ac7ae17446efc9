# Modelled jobs on stand-in nodes, through the real sensors and the built command.
add_library(laggard_scenario STATIC scenario.cc)
target_link_libraries(laggard_scenario PUBLIC laggard_fake_node laggard_recording laggard_sim
  laggard_test_support nlohmann_json::nlohmann_json)
target_compile_options(laggard_scenario PRIVATE -O0)

file(GLOB sources CONFIGURE_DEPENDS *_test.cc)
laggard_test(scenarios_test SOURCES ${sources} LINK laggard_scenario)
add_dependencies(scenarios_test product)
