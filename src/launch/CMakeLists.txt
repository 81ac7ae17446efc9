add_library(laggard_launch INTERFACE)
