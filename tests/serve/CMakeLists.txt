laggard_test(recovery_test SOURCES feeder.cc recovery_test.cc
  LINK laggard_scenario laggard_http laggard_recording)
add_dependencies(recovery_test product)
