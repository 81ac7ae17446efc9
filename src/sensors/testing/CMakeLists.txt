add_library(laggard_fake_nvml MODULE fake_nvml.cc)
target_include_directories(laggard_fake_nvml PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(laggard_fake_nvml PRIVATE nvidia_headers ${CMAKE_DL_LIBS})
set_target_properties(laggard_fake_nvml PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_library(laggard_fake_node STATIC fake_node.cc)
target_link_libraries(laggard_fake_node PUBLIC laggard_sensors)
target_compile_definitions(laggard_fake_node PRIVATE
  LAGGARD_FAKE_NVML="$<TARGET_FILE:laggard_fake_nvml>")
add_dependencies(laggard_fake_node laggard_fake_nvml)
