#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/job_report.h"

namespace laggard {

// Runs are numbered from 1, in the order of Comparison::runs.
struct Run {
  std::string path;
  JobReport job;
};

enum class SpeedBasis : uint8_t { kUnknown, kStepTime, kOperationRate, kReplay };

enum class Fate : uint8_t { kGone, kNew, kStaying, kNotJudged };

struct FindingFate {
  Fate fate = Fate::kGone;
  Finding finding;  // the later run's, where it has it
};

// A version, a setting, or the job's size or hosts. An empty value is one that is not set.
struct Difference {
  std::string kind;  // "version", "setting" or "size"
  std::string name;
  std::string before;
  std::string after;
};

// From one run to the next.
struct Change {
  int32_t before = 0;
  int32_t after = 0;
  std::string summary;            // "1.42x faster; the straggler is gone"
  std::optional<double> speedup;  // below 1 when the later run is slower
  SpeedBasis basis = SpeedBasis::kUnknown;
  std::vector<std::string> evidence;
  std::vector<std::string> unalike;  // why the runs are not the same work; empty if they are
  std::vector<FindingFate> findings;
  std::vector<Difference> differences;
  std::vector<std::string> hosts_removed;
  std::vector<std::string> hosts_added;
};

// What another run shows of a straggler. The earlier of two outweighs the later.
enum class Observation : uint8_t {
  kFollowsGpu,
  kFollowsNode,
  kStaysWithRank,
  kMovesToAnotherNode,
  kFineInAnotherRun,
  kGoneWithoutNode,
  kSamePlace,
  kNone,
};

enum class FollowVerdict : uint8_t { kHardware, kStructural, kJob, kCleared, kUndecided };

// The follow-the-node test of the stragglers of one host.
struct FollowTest {
  int32_t run = 0;  // the first that has them
  std::vector<RankIdentity> ranks;
  Observation observation = Observation::kNone;
  FollowVerdict verdict = FollowVerdict::kUndecided;
  std::string summary;
  std::vector<std::string> evidence;  // what each other run shows
  std::vector<std::string> advice;
  std::string exclude;  // "--exclude=node07", where that is the next step
};

struct Comparison {
  std::vector<Run> runs;
  std::vector<Change> changes;
  std::vector<FollowTest> follow_tests;
};

// The names in the JSON report.
std::string_view Name(SpeedBasis basis);
std::string_view Name(Fate fate);
std::string_view Name(Observation observation);
std::string_view Name(FollowVerdict verdict);

}  // namespace laggard
