laggard_module(model PUBLIC laggard_base)
