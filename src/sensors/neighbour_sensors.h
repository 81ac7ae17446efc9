#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/cpu_list.h"
#include "model/reading.h"
#include "sensors/gpu_process.h"
#include "sensors/kernel_file.h"
#include "sensors/process_facts.h"
#include "sensors/process_table.h"

namespace laggard::sensors {

// The processes outside the job that use the most CPU, or one of the GPUs.
class NeighbourSensors {
 public:
  NeighbourSensors(const std::string& root, const ProcessTable& processes)
      : root_(root), processes_(processes) {}

  // The job is its ranks, what they started, and what started them.
  void SetRanks(const std::set<int64_t>& ranks);

  // Picks the few that are followed. Those that last ran on a list in `wanted_cpus` come first,
  // since one that shares a rank's core gets less CPU than many that do not.
  void Choose(std::span<const CpuList> wanted_cpus);
  void AddBusiest(SampleBuilder& out);

  void AddGpuUsers(std::span<const GpuProcess> users, SampleBuilder& out);

 private:
  struct Followed {
    KernelFile stat;
    ProcessStatus status;
    int64_t start_ns = 0;
  };

  bool IsOfJob(int64_t pid) const;
  bool IsLikeARank(const ProcessStat& process) const;
  std::string UserName(std::optional<int64_t> user);

  std::string root_;
  const ProcessTable& processes_;
  std::set<int64_t> ranks_;
  std::set<int64_t> launchers_;
  std::map<int64_t, int64_t> members_;  // all that were ever of the job, with their starts
  std::map<int64_t, Followed> followed_;
  std::set<int64_t> unseen_gpu_users_;
  std::map<int64_t, std::string> user_names_;
};

}  // namespace laggard::sensors
