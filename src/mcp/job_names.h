#pragma once

#include <span>
#include <string>
#include <vector>

#include "model/job_report.h"

namespace laggard::mcp {

struct NamedJob {
  // Its id, or else "nodes" or "unnamed". A second of the same name ends in "#2".
  std::string name;
  const JobReport* report = nullptr;
};

// The latest first.
std::vector<NamedJob> NameJobs(std::span<const JobReport> jobs);

// That of this name, or else the steps and restarts of the Slurm job of this number. Throws
// std::invalid_argument, saying which jobs there are, if there is none.
std::vector<NamedJob> MatchJobs(std::span<const JobReport> jobs, const std::string& name);

// The same, and it also throws if there are several.
NamedJob FindJob(std::span<const JobReport> jobs, const std::string& name);

}  // namespace laggard::mcp
