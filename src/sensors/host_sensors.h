#pragma once

#include <array>
#include <string>

#include "model/reading.h"
#include "sensors/cadence.h"
#include "sensors/kernel_file.h"

namespace laggard::sensors {

// The host's load, pressure and versions, and the traffic on its network interfaces.
class HostSensors {
 public:
  explicit HostSensors(const std::string& root);

  void Read(const Round& round, SampleBuilder& out);

  int64_t numa_node_count() const { return numa_node_count_; }

 private:
  void AddLoad(SampleBuilder& out);
  void AddInterfaces(SampleBuilder& out) const;

  std::string root_;
  std::string kernel_version_;
  std::string architecture_;
  int64_t numa_node_count_ = 0;
  std::array<KernelFile, 3> pressures_;
  Cadence slow_{kSlowPeriodNs};
};

}  // namespace laggard::sensors
