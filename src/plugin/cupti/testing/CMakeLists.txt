# Stand-ins for NVIDIA's libraries, under their names.
set(standin_names cuda cupti)
set(standin_versions 1 13)
foreach(name version IN ZIP_LISTS standin_names standin_versions)
  add_library(standin_${name} SHARED standin_${name}.cc)
  target_include_directories(standin_${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(standin_${name} PRIVATE nvidia_headers Threads::Threads ${CMAKE_DL_LIBS})
  set_target_properties(standin_${name} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version}
    CXX_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/standin-cuda)
endforeach()
target_sources(standin_cupti PRIVATE standin_pc_sampling.cc)
target_link_libraries(standin_cupti PRIVATE standin_cuda)

# A job's GPU work, for a real driver or the stand-in. Unoptimised, so that every frame is kept.
add_library(cuda_workload SHARED workload.cc)
target_include_directories(cuda_workload PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(cuda_workload PRIVATE nvidia_headers ${CMAKE_DL_LIBS})
target_compile_options(cuda_workload PRIVATE -O0)
set_target_properties(cuda_workload PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

find_program(LAGGARD_PYTHON python3 REQUIRED)
add_library(laggard_cuda_fixture STATIC cuda_fixture.cc)
target_link_libraries(laggard_cuda_fixture PUBLIC cuda_workload laggard_recording laggard_test_support)
target_compile_definitions(laggard_cuda_fixture PRIVATE LAGGARD_PYTHON="${LAGGARD_PYTHON}")
target_compile_options(laggard_cuda_fixture PRIVATE -O0)
add_dependencies(laggard_cuda_fixture product)

laggard_test(cuda_test SOURCES ../cuda_profiles_test.cc LINK laggard_cuda_fixture laggard_fake_nccl
  laggard_config nvidia_headers)
target_compile_definitions(cuda_test PRIVATE LAGGARD_READELF="${CMAKE_READELF}")
add_dependencies(cuda_test standin_cuda standin_cupti)

add_executable(tracing_cost ${PROJECT_SOURCE_DIR}/bench/tracing_cost_main.cc)
target_link_libraries(tracing_cost PRIVATE cuda_workload laggard_base laggard_fake_nccl nvidia_headers)
add_dependencies(tracing_cost laggard_cuda laggard_plugin standin_cuda standin_cupti)
add_dependencies(benchmarks tracing_cost)

add_subdirectory(${PROJECT_SOURCE_DIR}/tests/gpu ${PROJECT_BINARY_DIR}/tests/gpu)
