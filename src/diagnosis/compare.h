#pragma once

#include <vector>

#include "model/comparison.h"

namespace laggard {

// Holds each run against the one before it, and each straggler against all other runs.
Comparison Compare(std::vector<Run> runs);

}  // namespace laggard
