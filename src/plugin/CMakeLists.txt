# The plugin lives in other people's processes, so it needs no library but glibc.
find_library(LAGGARD_STATIC_ZSTD libzstd.a REQUIRED)
find_library(LAGGARD_STATIC_ZLIB libz.a REQUIRED)
find_program(LAGGARD_PATCHELF patchelf REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc nccl/*.cc)
list(FILTER sources EXCLUDE REGEX "_test\\.cc$")
add_library(laggard_plugin_objects OBJECT ${sources})
target_include_directories(laggard_plugin_objects PUBLIC ${PROJECT_SOURCE_DIR}/src)

# Our archives are named as files, so that the shared libraries that they list are not linked.
add_library(laggard_plugin MODULE $<TARGET_OBJECTS:laggard_plugin_objects>)
target_link_libraries(laggard_plugin PRIVATE
  $<TARGET_FILE:laggard_config> $<TARGET_FILE:laggard_recording>
  ${LAGGARD_STATIC_ZSTD} ${LAGGARD_STATIC_ZLIB} Threads::Threads ${CMAKE_DL_LIBS})
add_dependencies(laggard_plugin laggard_config laggard_recording)
target_link_options(laggard_plugin PRIVATE -static-libstdc++ -static-libgcc
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
  LINKER:--gc-sections,--strip-debug,-z,defs,-z,nodelete,-z,now)
set_target_properties(laggard_plugin PROPERTIES OUTPUT_NAME nccl-profiler-laggard
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# The toolchain writes its own folder into everything that it links.
add_custom_command(TARGET laggard_plugin POST_BUILD
  COMMAND ${LAGGARD_PATCHELF} --remove-rpath $<TARGET_FILE:laggard_plugin>)
add_dependencies(product laggard_plugin)

add_subdirectory(testing)
