#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/finding.h"
#include "model/process.h"

namespace laggard {

// Unix time, both ends included.
struct TimeRange {
  int64_t from_ns = std::numeric_limits<int64_t>::min();
  int64_t to_ns = std::numeric_limits<int64_t>::max();

  bool Overlaps(int64_t start_ns, int64_t end_ns) const {
    return start_ns <= to_ns && end_ns >= from_ns;
  }
};

// Whose job it is. Only `id` is always known.
struct JobIdentity {
  std::string id;  // as in a report: "48211.0", "48211.0.restart1"
  SlurmIdentity slurm;
  std::string array_id;  // "48200_11"
  std::string name;
  std::string user;
  std::string partition;

  bool operator==(const JobIdentity&) const = default;
};

// The id that a process's own identity gives its job; empty if it has none.
std::string JobIdOf(const Process& process);
// Unique among clusters: the id, then "@" and the cluster if there is one.
std::string JobKey(const JobIdentity& job);
// A key or an id selects that job. A Slurm job's or an array task's number also selects its steps
// and restarts, and an array's number all of its tasks. An empty `wanted` selects every job.
bool JobIsSelected(const JobIdentity& job, std::string_view wanted);

enum class JobState : uint8_t { kRunning, kEnded, kSilent };  // silent: no agent reports on it
std::string_view Name(JobState state);

// A job's line in a list.
struct JobEntry {
  JobIdentity identity;
  JobState state = JobState::kRunning;
  std::string server;      // that analyses it
  int64_t updated_ns = 0;  // on that server's clock
  std::optional<int64_t> start_ns;
  std::optional<int64_t> end_ns;  // of its latest operation
  std::vector<std::string> hosts;
  uint64_t ranks = 0;
  uint64_t operations = 0;
  uint64_t collectives_matched = 0;
  uint64_t findings = 0;
  uint64_t open_incidents = 0;
  std::optional<double> slowdown;
  std::optional<double> gpu_hours_lost;
  std::optional<double> slowest_rank_ratio;
  std::optional<double> step_p50_s;
  std::string headline;  // its first finding's summary, or why it has no verdict
  bool simulated = false;
  bool thinned = false;

  bool operator==(const JobEntry&) const = default;
};

// One fault of one job, from when it is first found until it is over.
struct Incident {
  static constexpr size_t kMostRanks = 64;

  std::string id;  // 16 hexadecimal digits, the same after a restart of the server
  JobIdentity job;
  int32_t finding_id = 0;  // in the job's latest report; 0 if later data withdrew it
  FindingKind kind = FindingKind::kStraggler;
  Pattern pattern = Pattern::kSteady;
  Cause cause = Cause::kUnknown;
  std::string summary;
  std::vector<std::string> evidence;
  std::vector<std::string> advice;
  std::vector<std::string> hosts;   // that it blames
  std::vector<RankIdentity> ranks;  // its first origins; of a node's fault, the GPUs
  std::optional<int64_t> start_ns;
  std::optional<int64_t> end_ns;
  std::optional<double> peer_wait_share;
  std::optional<double> speedup_if_fixed;
  std::optional<double> gpu_hours_lost;
  int64_t opened_ns = 0;  // on the server's clock
  std::optional<int64_t> resolved_ns;

  bool open() const { return !resolved_ns; }
  bool operator==(const Incident&) const = default;
};

}  // namespace laggard
