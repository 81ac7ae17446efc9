laggard_test(shipping_test SOURCES demo_cluster_test.cc shipping_test.cc
  LINK laggard_agent laggard_diagnosis laggard_sim)

laggard_test(live_shipping_test SOURCES live_shipping_test.cc
  LINK laggard_config laggard_http laggard_sim nlohmann_json::nlohmann_json)
add_dependencies(live_shipping_test product)
