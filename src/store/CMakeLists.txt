laggard_module(store PUBLIC laggard_model laggard_diagnosis PRIVATE laggard_http zstd::libzstd)
