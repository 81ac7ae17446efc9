laggard_module(recording PUBLIC laggard_model PRIVATE zstd::libzstd ZLIB::ZLIB)
