#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

namespace laggard {

// What a finding's cost and advice need to know about the whole job.
struct JobFacts {
  size_t gpus = 0;
  size_t gpus_recorded = 0;
  size_t hosts = 0;
  bool under_slurm = false;

  double GpuHours(double job_seconds) const { return std::max(0.0, job_seconds) * gpus / 3600; }
  // How to run the job without `suspects`; empty where that makes no sense.
  std::string AvoidHostsAdvice(const std::vector<std::string>& suspects) const;
};

}  // namespace laggard
