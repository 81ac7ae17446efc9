laggard_module(config)
