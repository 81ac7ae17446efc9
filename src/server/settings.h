#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

#include "base/time.h"
#include "diagnosis/options.h"

namespace laggard {

inline constexpr int64_t kDayNs = 86'400 * kSecondNs;

struct FleetSettings {
  std::filesystem::path folder;
  std::string store;  // empty for DuckDB in `folder`
  EngineOptions engine;
  int64_t keep_details_ns = 7 * kDayNs;
  int64_t keep_jobs_ns = 180 * kDayNs;
  // The journal that a job may have beyond its checkpoint, or the checkpoint's size if more.
  uint64_t checkpoint_bytes = 64 << 20;
  // How long a silent node holds up its job's analysis, and a silent job counts as running.
  int64_t patience_ns = 300 * kSecondNs;
  int64_t thin_after_ns = 60 * kSecondNs;
  std::function<void(const std::string& text)> say = [](const std::string&) {};
};

}  // namespace laggard
