#pragma once

#include <cstdint>
#include <filesystem>

#include "model/process.h"

namespace laggard {

// A live process on this node in which the plugin records.
struct RankProcess {
  Process process;               // as in its recording
  int64_t pid = 0;               // as the agent sees it
  std::filesystem::path folder;  // into which it records

  bool operator==(const RankProcess&) const = default;
};

}  // namespace laggard
