find_package(OpenSSL 3 REQUIRED)
find_path(LAGGARD_HTTPLIB_HEADERS httplib.h REQUIRED)
laggard_module(http PUBLIC laggard_base PRIVATE OpenSSL::SSL Threads::Threads fmt::fmt)
target_include_directories(laggard_http SYSTEM PRIVATE ${LAGGARD_HTTPLIB_HEADERS})
