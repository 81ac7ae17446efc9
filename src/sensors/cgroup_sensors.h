#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "model/reading.h"
#include "sensors/kernel_file.h"

namespace laggard::sensors {

// The CPU quotas on one process, and its cgroup's pressure, under version 1 or 2.
class CgroupSensors {
 public:
  CgroupSensors(const std::string& root, const std::string& process_folder)
      : mounts_(root + "/sys/fs/cgroup"), membership_(process_folder + "/cgroup") {}

  // With `looks_afresh` it finds the process's cgroups and their limits anew.
  void Read(bool looks_afresh, uint32_t device, SampleBuilder& out);

 private:
  struct Throttling {
    int64_t periods = 0;
    int64_t throttled_periods = 0;
    int64_t throttled_ns = 0;
  };
  struct Quota {
    KernelFile stat;
    int64_t milli_cpus = 0;
    std::optional<Throttling> last;
  };

  void Find(uint32_t device, SampleBuilder& out);
  void FindQuotas(const std::string& mount, std::string group, bool is_version_2);

  std::string mounts_;
  std::string membership_;
  std::map<std::string, Quota> quotas_;  // by cgroup
  std::string tightest_;
  // Of whichever was the tightest at each time, so that a change of cgroup makes no leap.
  std::optional<Throttling> total_;
};

}  // namespace laggard::sensors
