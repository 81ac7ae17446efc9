#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "analysis/network_series.h"
#include "model/job_report.h"

namespace laggard {

// One direction between two ranks of a communicator.
struct NetworkPath {
  uint32_t sender = 0;  // JobReport::ranks
  uint32_t receiver = 0;
  const Communicator* communicator = nullptr;
  const NetworkSeries* series = nullptr;
};

// How a path did in some period, beside what it should have done.
struct PathPace {
  const NetworkPath* path = nullptr;
  std::vector<NetworkStretch> stretches;
  NetworkStretch sent;  // their total
  double normal_seconds_per_byte = 0;
  bool against_own_past = false;  // otherwise against paths with like traffic
  bool slow = false;

  double ratio() const { return sent.seconds_per_byte() / normal_seconds_per_byte; }
};

// The paths that sent enough in a period of the job's clock, and that have something to be compared
// with. None is yet marked slow.
std::vector<PathPace> MeasurePaths(std::span<const NetworkPath> paths,
                                   std::span<const RankReport> ranks, int64_t start_ns,
                                   int64_t end_ns, bool use_own_past);

// Where the slow paths meet.
struct NetworkFault {
  enum class Side : uint8_t {
    kSender,
    kReceiver,
    kBothWays,   // what is sent and what is received
    kPair,       // each end does well with others
    kEitherEnd,  // nothing clears one end
  };
  Side side = Side::kEitherEnd;
  std::vector<uint32_t> ranks;
  std::vector<const PathPace*> paths;  // the slowest first
};

// The fewest faults that explain all slow paths, or none if it takes more than a few.
std::vector<NetworkFault> LocateFaults(std::span<const PathPace> paces,
                                       std::span<const RankReport> ranks);

}  // namespace laggard
