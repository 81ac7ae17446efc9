laggard_test(web_test SOURCES web_test.cc LINK laggard_agent laggard_sim)
add_dependencies(web_test product)
