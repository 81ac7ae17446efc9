laggard_module(config PUBLIC laggard_model PRIVATE laggard_base)
