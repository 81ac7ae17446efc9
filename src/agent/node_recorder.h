#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "agent/rank_process.h"
#include "config/options.h"
#include "recording/sample_writer.h"
#include "sensors/node_sensors.h"

namespace laggard {

// Samples the node into the recordings of its ranks. It writes into a folder only while that has
// ranks, and once more, thoroughly, when they have gone.
class NodeRecorder {
 public:
  using Warn = std::function<void(const std::string& text)>;

  // `warn` hears of the first failure to write into each folder.
  NodeRecorder(const Options& options, Warn warn);

  // Call it about once a second, and when the ranks have changed.
  void Sample(int64_t now_ns, const std::vector<RankProcess>& ranks);

 private:
  struct Recording {
    Recording(const RankProcess& rank, uint64_t max_bytes)
        : member(rank), writer(rank.folder, rank.process.host, max_bytes) {}

    RankProcess member;
    NodeWriter writer;
    bool has_failed = false;
  };

  void Write(Recording& recording, NodeSample sample);

  NodeSensors sensors_;
  uint64_t max_bytes_;
  Warn warn_;
  std::map<std::pair<std::string, std::string>, Recording> recordings_;  // by folder and host
  std::vector<RankProcess> ranks_;
  std::optional<int64_t> second_look_ns_;
};

}  // namespace laggard
