#pragma once

#include <cstdint>

struct Elf;

namespace laggard::stacks {

// True if `address`, as the file has it, lies in the main function of CPython's garbage collector.
// Distributions strip Python of that name, but build it with tracing probes: the function is the
// one that tests the flag of the probe gc__done. Only x86-64 code is understood.
bool IsInPythonCollector(Elf* elf, uint64_t address);

}  // namespace laggard::stacks
