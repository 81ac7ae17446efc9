laggard_test(mcp_sdk_test SOURCES sdk_test.cc LINK laggard_scenario laggard_agent)
add_dependencies(mcp_sdk_test product)
