#include "model/fleet.h"

namespace laggard {

std::string JobIdOf(const Process& process) {
  const SlurmIdentity& slurm = process.slurm;
  if (slurm.job.empty()) return process.job_id;
  return slurm.job + (slurm.step.empty() ? "" : "." + slurm.step) +
         (slurm.restart_count == 0 ? "" : ".restart" + std::to_string(slurm.restart_count));
}

std::string JobKey(const JobIdentity& job) {
  return job.slurm.cluster.empty() ? job.id : job.id + "@" + job.slurm.cluster;
}

bool JobIsSelected(const JobIdentity& job, std::string_view wanted) {
  const auto begins = [&](std::string_view name, char separator) {
    return name.starts_with(wanted) &&
           (name.size() == wanted.size() || name[wanted.size()] == separator);
  };
  if (wanted.empty() || wanted == job.id || wanted == JobKey(job)) return true;
  return (!job.slurm.job.empty() && begins(job.id, '.')) || begins(job.array_id, '_');
}

std::string_view Name(JobState state) {
  return state == JobState::kRunning ? "running" : state == JobState::kEnded ? "ended" : "silent";
}

}  // namespace laggard
