add_executable(accuracy accuracy_main.cc shortest_kernel_rule.cc)
target_link_libraries(accuracy PRIVATE laggard_sim laggard_diagnosis)

add_executable(analysis_speed analysis_speed_main.cc)
target_link_libraries(analysis_speed PRIVATE laggard_sim nlohmann_json::nlohmann_json)
target_compile_options(analysis_speed PRIVATE -O0)

add_dependencies(benchmarks accuracy analysis_speed)
