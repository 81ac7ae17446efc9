# What ./dev test-gpu runs. It is built with the other tests, and ctest does not run it.
add_executable(gpu_test gpu_test.cc)
target_link_libraries(gpu_test PRIVATE laggard_cuda_fixture nlohmann_json::nlohmann_json)
target_compile_options(gpu_test PRIVATE -O0)
set_target_properties(gpu_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
