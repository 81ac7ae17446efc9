#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "analysis/roles.h"

namespace laggard {

// The columns with which steps end.
struct StepMarker {
  std::vector<uint32_t> columns;
  uint32_t period = 0;  // their usual spacing
};

// Finds what recurs once a training step: one kind of operation, the end of a burst of them, or,
// where all operations look alike, the long silence between two. `signatures` numbers the kinds.
// `gaps_s` is the time from each column's end to the next one's, and may be empty.
std::optional<StepMarker> FindStepMarker(const Role& role, std::span<const uint32_t> signatures,
                                         std::span<const float> gaps_s);

}  // namespace laggard
