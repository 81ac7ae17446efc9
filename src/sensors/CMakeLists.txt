laggard_module(sensors PUBLIC laggard_model PRIVATE nvidia_headers ${CMAKE_DL_LIBS}
  TEST_LINK laggard_fake_node)
add_subdirectory(testing)
