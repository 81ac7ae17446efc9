laggard_module(stacks PUBLIC laggard_model PRIVATE laggard_sensors nlohmann_json::nlohmann_json)

# The two samplers lie in ../libexec from the `laggard` program. Only this one links elfutils.
set(libexec ${PROJECT_BINARY_DIR}/libexec)
find_library(LAGGARD_LIBDW dw REQUIRED)
find_library(LAGGARD_LIBELF elf REQUIRED)
add_executable(laggard-unwind unwind/unwind_main.cc unwind/python_collector.cc
  unwind/stopped_thread.cc unwind/unwinder.cc)
target_link_libraries(laggard-unwind PRIVATE laggard_stacks ${LAGGARD_LIBDW} ${LAGGARD_LIBELF})
set_target_properties(laggard-unwind PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${libexec})
add_dependencies(product laggard-unwind)

# A link, since py-spy finds its libraries from where it really is.
find_program(LAGGARD_PY_SPY py-spy REQUIRED)
file(MAKE_DIRECTORY ${libexec})
file(CREATE_LINK ${LAGGARD_PY_SPY} ${libexec}/py-spy SYMBOLIC)

laggard_test(samplers_test SOURCES testing/samplers_test.cc testing/sampled_stacks_test.cc
  LINK laggard_agent laggard_stacks)
add_dependencies(samplers_test laggard-unwind)

add_executable(stack_cost ${PROJECT_SOURCE_DIR}/bench/stack_cost_main.cc)
target_link_libraries(stack_cost PRIVATE laggard_agent laggard_stacks)
target_compile_definitions(stack_cost PRIVATE
  LAGGARD_PYTHON_JOB="${PROJECT_SOURCE_DIR}/tests/programs/python_job.py"
  LAGGARD_TOY_NCCL="$<TARGET_FILE:toy_nccl>")
add_dependencies(stack_cost toy_nccl)
add_dependencies(benchmarks stack_cost)
