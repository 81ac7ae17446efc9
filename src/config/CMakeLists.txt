add_library(laggard_config INTERFACE)
