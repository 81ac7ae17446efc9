#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "config/node_folder.h"
#include "config/options.h"
#include "model/process.h"
#include "recording/rank_note.h"

namespace laggard::plugin {

// Tells the node's agent of this process, and lets that agent read its stacks. Failures are silent:
// the process is then simply not sampled.
class Announcer {
 public:
  Announcer(const Options& options, std::string node_folder, const Process& process);

  // Call it after each write into `folder` that succeeded. It acts at most twice a second.
  void Refresh(const std::string& folder);

 private:
  void PermitAgent();

  const bool is_on_;
  const bool has_mpi_launcher_;
  const std::string node_folder_;
  recording::RankNote note_;
  std::string canonical_folder_;
  std::optional<OwnMarker> marker_;
  int64_t permitted_pid_ = 0;
  std::chrono::steady_clock::time_point next_;
};

}  // namespace laggard::plugin
