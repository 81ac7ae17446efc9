laggard_module(base PUBLIC fmt::fmt Threads::Threads PRIVATE ZLIB::ZLIB ${CMAKE_DL_LIBS})
