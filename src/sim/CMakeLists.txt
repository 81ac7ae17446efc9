laggard_module(sim PUBLIC laggard_model laggard_recording PRIVATE fmt::fmt ${CMAKE_DL_LIBS})
