#pragma once

#include <span>

#include "agent/rank_process.h"
#include "model/reading.h"

namespace laggard {

// The node's sample as it goes into the recording of `member` and of those that share its folder
// and host. In `sample`, each of `ranks` has its RankProcess::pid. In the result the recording's
// own have the pids that they recorded, and those of other jobs are neighbours.
NodeSample SampleForRun(NodeSample sample, const RankProcess& member,
                        std::span<const RankProcess> ranks);

}  // namespace laggard
