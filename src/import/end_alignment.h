#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "model/operation.h"

namespace laggard {

struct AlignmentRules {
  // Work on a CPU ends whenever its thread gets to run, so overlapping is all that can be asked.
  bool overlap_is_enough = false;
  bool same_host = false;  // so the clocks nearly agree
  // The lists may agree as they stand on little evidence or none. A shift always needs more.
  bool presumed_related = true;
};

// Tests whether two ranks' lists of operations, each by start, are of the same collectives: those
// end together, give or take a steady difference of clocks. Returns the shift with which
// `other[i]` is `reference[i + shift]`, or nothing if no shift makes them agree.
std::optional<int64_t> AlignByEnds(std::span<const Operation* const> reference,
                                   std::span<const Operation* const> other, AlignmentRules rules);

}  // namespace laggard
