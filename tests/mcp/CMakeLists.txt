laggard_test(mcp_sdk_test SOURCES sdk_test.cc LINK laggard_scenario)
add_dependencies(mcp_sdk_test product)
