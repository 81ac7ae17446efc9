# Builds web/ into one page, as web_assets.h for report/web_page.cc.
find_program(LAGGARD_NODE node REQUIRED)
set(web ${PROJECT_SOURCE_DIR}/web)
set(web_assets ${CMAKE_CURRENT_BINARY_DIR}/generated/web_assets.h)
file(GLOB_RECURSE web_sources CONFIGURE_DEPENDS ${web}/src/*)
add_custom_command(OUTPUT ${web_assets}
  COMMAND ${web}/install.sh
  COMMAND ${LAGGARD_NODE} ${web}/build.mjs ${web_assets}
  DEPENDS ${web_sources} ${web}/build.mjs ${web}/index.html ${web}/package.json
  COMMENT "Building the web application" VERBATIM)
add_custom_target(web_assets DEPENDS ${web_assets})
add_dependencies(laggard_report web_assets)
set_source_files_properties(web_page.cc PROPERTIES OBJECT_DEPENDS ${web_assets})
