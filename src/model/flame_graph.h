#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "model/finding.h"
#include "model/profile.h"

namespace laggard {

// One rank's stacks in a period, perhaps beside the mean of its peers'.
struct FlameGraph {
  // Times are a node's own, without its children's.
  struct Node {
    uint32_t parent = 0;  // an earlier node
    uint32_t frame = 0;
    int32_t line = 0;
    int64_t ns = 0;
    int64_t off_cpu_ns = 0;  // a part of `ns`
    int64_t peers_ns = 0;    // in as much time as was watched on this rank
  };

  std::optional<std::string> job;
  RankIdentity rank;
  std::vector<RankIdentity> peers;  // none unless it is differential
  ProfileKind kind = ProfileKind::kCpu;
  int64_t start_ns = 0;  // Unix time, on the rank's clock
  int64_t end_ns = 0;
  int64_t covered_ns = 0;
  std::vector<std::string> notes;
  std::vector<Frame> frames;
  std::vector<Node> nodes;  // the first is the root, which has no frame and no time

  bool differential() const { return !peers.empty(); }
};

}  // namespace laggard
