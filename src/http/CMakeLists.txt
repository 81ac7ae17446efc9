laggard_module(http PUBLIC laggard_base)
