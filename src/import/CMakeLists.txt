add_library(laggard_import INTERFACE)
