add_library(laggard_report INTERFACE)
