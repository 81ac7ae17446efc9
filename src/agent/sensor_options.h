#pragma once

#include "config/options.h"
#include "sensors/node_sensors.h"

namespace laggard {

inline SensorOptions SensorOptionsFrom(const Options& options) {
  return {.root = options.system_root, .nvml_library = options.nvml_library};
}

}  // namespace laggard
