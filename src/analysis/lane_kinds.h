#pragma once

#include <cstdint>
#include <vector>

#include "analysis/event.h"
#include "analysis/job_layout.h"

namespace laggard {

// The part that a lane and its communicator play in a rank's program. Ranks that run the same
// program on different communicators get the same values.
struct LaneKind {
  uint64_t lane = 0;
  uint64_t communicator = 0;
};
using LaneKinds = std::vector<std::vector<LaneKind>>;  // by rank and lane

// Also sorts the events of each launch by kind, since NCCL's own order differs from rank to rank.
// Call it before matching.
LaneKinds NameLanes(const JobLayout& layout, const Window& window);

}  // namespace laggard
