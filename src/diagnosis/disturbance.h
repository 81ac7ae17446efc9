#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "model/profile.h"

namespace laggard {

// A stretch in which a profiler may have slowed one process, and through it the whole job.
struct Disturbance {
  std::string host;
  std::optional<int64_t> pid;
  int64_t start_ns = 0;  // on that host's clock
  int64_t end_ns = 0;

  bool operator==(const Disturbance&) const = default;
};

// The stretches of the profiles that are `disturbing`. The sources are left rewound.
std::vector<Disturbance> FindDisturbances(std::span<const std::unique_ptr<ProfileSource>> profiles);

}  // namespace laggard
