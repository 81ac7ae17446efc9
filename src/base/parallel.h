#pragma once

#include <cstddef>
#include <functional>

namespace laggard {

// The cores that this process may run on.
size_t UsableCores();

// Calls `body(i)` for each i below `count`, on all usable cores, and returns when all are done.
// If calls throw, one of their exceptions is rethrown.
void ParallelFor(size_t count, const std::function<void(size_t)>& body);

}  // namespace laggard
