file(GLOB sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX "_test\\.cc$")
add_library(laggard_cuda_objects OBJECT ${sources})
target_include_directories(laggard_cuda_objects PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(laggard_cuda_objects PRIVATE nvidia_headers)

add_library(laggard_cuda MODULE $<TARGET_OBJECTS:laggard_cuda_objects>
  "$<FILTER:$<TARGET_OBJECTS:laggard_plugin_objects>,INCLUDE,/(background|decision|identity)\\.cc\\.o$>")
add_dependencies(laggard_cuda laggard_plugin_objects)
laggard_injected_library(laggard_cuda laggard-cuda)

add_subdirectory(testing)
