laggard_module(agent PUBLIC laggard_config laggard_recording laggard_sensors laggard_stacks)

add_executable(agent_cost ${PROJECT_SOURCE_DIR}/bench/agent_cost_main.cc)
target_link_libraries(agent_cost PRIVATE laggard_fake_node laggard_recording laggard_sim)
add_dependencies(agent_cost product)
add_dependencies(benchmarks agent_cost)

add_executable(cpu_job ${PROJECT_SOURCE_DIR}/tests/programs/cpu_job_main.cc)
target_link_libraries(cpu_job PRIVATE laggard_sim)
set_target_properties(cpu_job PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# tests/ declares agent_test later.
cmake_language(DEFER DIRECTORY ${PROJECT_SOURCE_DIR}
  CALL target_link_libraries agent_test PRIVATE laggard_agent laggard_fake_node laggard_sim)
cmake_language(DEFER DIRECTORY ${PROJECT_SOURCE_DIR}
  CALL set_target_properties agent_test PROPERTIES ENABLE_EXPORTS ON)
cmake_language(DEFER DIRECTORY ${PROJECT_SOURCE_DIR} CALL add_dependencies agent_test cpu_job)
