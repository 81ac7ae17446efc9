laggard_test(shipping_test SOURCES demo_cluster_test.cc shipping_test.cc
  LINK laggard_agent laggard_diagnosis laggard_sim)
