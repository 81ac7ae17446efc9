#pragma once

#include <cstdint>
#include <optional>

#include "model/process.h"

namespace laggard::sensors {

// A process that computes on a GPU. In a container the driver may give the host's pid.
struct GpuProcess {
  int64_t pid = 0;
  Gpu gpu;
  std::optional<int64_t> memory_bytes;
};

}  // namespace laggard::sensors
