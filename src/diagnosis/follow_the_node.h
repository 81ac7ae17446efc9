#pragma once

#include <span>
#include <vector>

#include "model/comparison.h"

namespace laggard {

// Asks of each straggler what its slowness follows in the other runs: its GPU, its node or its
// rank. One that several runs show is tested once.
std::vector<FollowTest> FollowTheNode(std::span<const Run> runs);

}  // namespace laggard
