#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "analysis/hang_progress.h"
#include "model/finding.h"

namespace laggard {

// Ranks that share communicators, directly or through others. They point into the progress of
// their processes, so nothing may be added to those meanwhile.
struct ConnectedRanks {
  struct Rank {
    const ProcessProgress* process = nullptr;
    uint32_t device_index = 0;
    RankIdentity identity;

    const DeviceProgress& device() const { return process->devices()[device_index]; }
  };

  struct Member {
    size_t rank = 0;  // a place in `ranks`
    const CommunicatorProgress* progress = nullptr;
  };

  struct Group {
    const Communicator* communicator = nullptr;
    std::map<int32_t, Member> members;  // those that were seen, by their rank in the communicator
  };

  std::vector<Rank> ranks;
  std::map<uint64_t, Group> groups;  // by Communicator::id
  int32_t world_size = 0;
  // How much older one rank's news may be than another's, for having come a longer way.
  int64_t news_lag_ns = 0;
};

// A launcher that restarts its workers gives one set for each attempt.
std::vector<ConnectedRanks> ConnectRanks(std::span<const ProcessProgress* const> processes);

}  // namespace laggard
