#pragma once

#include <cstdint>
#include <filesystem>

#include "model/fleet.h"
#include "model/process.h"

namespace laggard {

// A live process on this node in which the plugin records.
struct RankProcess {
  Process process;               // as in its recording
  int64_t pid = 0;               // as the agent sees it
  std::filesystem::path folder;  // into which it records
  JobIdentity labels;            // only its job's name, partition and array id
  bool stacks = true;            // may be sampled
  bool cuda = false;             // is being profiled

  bool operator==(const RankProcess&) const = default;
};

}  // namespace laggard
