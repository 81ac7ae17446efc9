laggard_module(store PUBLIC laggard_model PRIVATE laggard_http zstd::libzstd)
