# Builds the flamegraph page's own files into the binary, as flame_assets.h.
foreach(type html css js)
  set(file ${CMAKE_CURRENT_LIST_DIR}/flame_page.${type})
  file(READ ${file} flame_${type})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
endforeach()
configure_file(flame_assets.h.in generated/flame_assets.h @ONLY)
target_include_directories(laggard_report SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
target_link_libraries(laggard_report PRIVATE ZLIB::ZLIB)
