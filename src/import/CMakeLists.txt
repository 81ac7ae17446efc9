laggard_module(import PUBLIC laggard_model)

add_executable(import_speed ${PROJECT_SOURCE_DIR}/bench/import_speed_main.cc)
target_link_libraries(import_speed PRIVATE laggard_import laggard_test_support)
add_dependencies(benchmarks import_speed)
