laggard_module(stacks PUBLIC laggard_model PRIVATE nlohmann_json::nlohmann_json)

# The two samplers lie in ../libexec from the `laggard` program. Only this one links elfutils.
set(libexec ${PROJECT_BINARY_DIR}/libexec)
find_library(LAGGARD_LIBDW dw REQUIRED)
find_library(LAGGARD_LIBELF elf REQUIRED)
add_executable(laggard-unwind unwind/unwind_main.cc unwind/stopped_thread.cc unwind/unwinder.cc)
target_link_libraries(laggard-unwind PRIVATE laggard_stacks ${LAGGARD_LIBDW} ${LAGGARD_LIBELF})
set_target_properties(laggard-unwind PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${libexec})
add_dependencies(product laggard-unwind)

# A link, since py-spy finds its libraries from where it really is.
find_program(LAGGARD_PY_SPY py-spy REQUIRED)
file(MAKE_DIRECTORY ${libexec})
file(CREATE_LINK ${LAGGARD_PY_SPY} ${libexec}/py-spy SYMBOLIC)
