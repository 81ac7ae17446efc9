#pragma once

#include <vector>

#include "analysis/clock_alignment.h"
#include "analysis/matching.h"
#include "model/timeline.h"

namespace laggard {

// One rank's events on the job's clock, leaving out communicators that are not `counted`. The fit
// is renewed at every barrier, so drift does not build up.
std::vector<AlignedOperation> AlignOperations(uint32_t rank, const JobLayout& layout,
                                              const Window& window, const Matching& matching,
                                              const ClockAlignment& clocks,
                                              const std::vector<bool>& counted);

}  // namespace laggard
