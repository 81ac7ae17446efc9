file(GLOB support CONFIGURE_DEPENDS support/*.cc)
add_library(laggard_test_support STATIC ${support})
target_include_directories(laggard_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(laggard_test_support PUBLIC GTest::gmock)
target_compile_definitions(laggard_test_support PRIVATE
  LAGGARD_SOURCE_DIR="${PROJECT_SOURCE_DIR}" LAGGARD_BINARY_DIR="${PROJECT_BINARY_DIR}")

# End-to-end tests: they run the built command and plugin as a user would.
file(GLOB tests CONFIGURE_DEPENDS *_test.cc)
foreach(test ${tests})
  get_filename_component(name ${test} NAME_WE)
  laggard_test(${name} SOURCES ${test} LINK nlohmann_json::nlohmann_json)
  add_dependencies(${name} product)
endforeach()

add_subdirectory(scenarios)
