#pragma once

#include <cstdint>
#include <vector>

#include "sensors/stacks/sampled_stack.h"

namespace laggard::stacks {

// These put below Python stacks the native frames that they have called, and keep the threads that
// run no Python.

// For stacks of one moment. A thread that has moved from `before` to `after` keeps only its Python
// frames.
std::vector<SampledStack> JoinDumps(std::vector<SampledStack> before,
                                    std::vector<SampledStack> native,
                                    const std::vector<SampledStack>& after);

// What py-spy saw while native stacks were taken. Its start is known only roughly.
struct PythonChanges {
  std::vector<SampledStack> changes;  // from ParseChanges
  int64_t earliest_start_ns = 0;
  int64_t latest_start_ns = 0;
};

// Each native sample gets the Python frames that its thread stayed in around that time. If others
// came and went, a frame named kBriefCalls stands for them.
std::vector<SampledStack> JoinByTime(const PythonChanges& python, std::vector<SampledStack> native);

}  // namespace laggard::stacks
