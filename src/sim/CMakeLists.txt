add_library(laggard_sim INTERFACE)
