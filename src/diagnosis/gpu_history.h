#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "model/fleet.h"

// What the jobs that a server remembers say of a GPU. store/served_jobs.h reads them.
namespace laggard {

struct ServedJob {
  JobEntry entry;
  std::vector<RankIdentity> ranks;  // at least those on the GPUs in question
  std::vector<Incident> incidents;
};

// Whether it counts against the GPUs of its ranks. One that was withdrawn does not, nor one whose
// cause lies in the job's work, in its settings or in the host's CPUs or NICs.
bool BlamesGpus(const Incident& incident);

struct GpuRecord {
  Gpu gpu;           // as last seen; it has a UUID
  std::string host;  // the same
  uint64_t jobs_served = 0;
  uint64_t jobs_blamed = 0;
  uint64_t incidents = 0;     // that blame it
  double gpu_hours_lost = 0;  // an incident's loss is shared among its ranks
  std::optional<int64_t> last_blamed_ns;
  std::vector<Cause> causes;  // each once, those of the latest job first
};

// The GPUs that were blamed in at least `least_jobs` jobs: most jobs first, then the largest loss.
std::vector<GpuRecord> RepeatOffenders(std::span<const ServedJob> jobs, uint64_t least_jobs = 1);

// Lists have the latest first. All are empty for hardware that was never seen.
struct HardwareHistory {
  std::vector<GpuRecord> gpus;  // the GPU, or the host's by UUID
  std::vector<JobEntry> jobs;
  std::vector<Incident> incidents;    // that name it, whatever their cause; none that was withdrawn
  std::vector<std::string> evidence;  // FollowTheGpu on the latest straggler that it has words for
};

HardwareHistory HistoryOfGpu(const std::string& uuid, std::span<const ServedJob> jobs);
HardwareHistory HistoryOfHost(const std::string& host, std::span<const ServedJob> jobs);

// A restart of the same Slurm step, or the same user's job of the same name. Both are of one size.
bool IsSameWork(const JobEntry& a, const JobEntry& b);

// Sentences on whether a straggler's slowness follows its GPU or its rank, from runs that happened
// anyway. `jobs` includes its own. Another user's job is never named.
std::vector<std::string> FollowTheGpu(const Incident& incident, std::span<const ServedJob> jobs);

}  // namespace laggard
