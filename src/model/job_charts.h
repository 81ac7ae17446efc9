#pragma once

// What is drawn of a job. Times are Unix time on the job's clock, and a rank is a place in
// JobCharts::ranks, which never changes once given. recording/chart_codec stores every field.

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "model/finding.h"
#include "model/operation.h"

namespace laggard {

// How much longer each rank's own work took than its role's, as a share of the time.
struct LatenessBin {
  static constexpr double kUnitsPerShare = 10000;
  static constexpr int16_t kUnknown = std::numeric_limits<int16_t>::min();

  int64_t start_ns = 0;
  int64_t end_ns = 0;
  std::vector<int16_t> by_rank;  // ranks beyond its end are unknown

  bool operator==(const LatenessBin&) const = default;
};

// The steps, or the transfers, that ended in one stretch of time.
struct DurationBin {
  int64_t start_ns = 0;
  int64_t end_ns = 0;
  uint64_t count = 0;
  double total_s = 0;
  double longest_s = 0;
  double normal_s = 0;  // of one transfer; 0 when unknown

  bool operator==(const DurationBin&) const = default;
};

// The transfers of one collective at one size on one communicator.
struct TransferChart {
  uint64_t number = 0;  // the same in all windows
  uint64_t communicator = 0;
  Function function = Function::kUnknown;
  uint64_t bytes = 0;
  int32_t ranks = 0;
  std::optional<bool> inter_node;
  double extra_s = 0;  // beyond its normal, in slow episodes
  std::vector<DurationBin> bins;

  bool operator==(const TransferChart&) const = default;
};

// What one window of analysis leaves for charts.
struct WindowSummary {
  uint64_t number = 0;  // counts up from 0 within the job
  int64_t start_ns = 0;
  int64_t end_ns = 0;
  std::vector<LatenessBin> lateness;
  std::vector<DurationBin> steps;
  std::vector<TransferChart> transfers;

  bool operator==(const WindowSummary&) const = default;
};

struct ChartCommunicator {
  uint64_t id = 0;
  std::string name;
  int32_t size = 0;
  std::vector<uint32_t> ranks;

  bool operator==(const ChartCommunicator&) const = default;
};

// Ranks that wait for others, on like communicators at one distance from a fault's origin.
struct ChainLink {
  uint32_t hop = 1;  // 1 where `awaited` are origins
  Function function = Function::kUnknown;
  int32_t communicator_size = 0;
  std::vector<uint64_t> communicators;
  std::vector<uint32_t> awaited;
  std::vector<uint32_t> waiting;
  double wait_share = 0;             // of a waiting rank's time; 0 in a hang
  std::optional<uint64_t> sequence;  // of the operation that a hang stands in

  bool operator==(const ChainLink&) const = default;
};

struct ExcerptOperation {
  int64_t start_ns = 0;  // from the excerpt's start
  int64_t wait_ns = 0;
  int64_t transfer_ns = 0;
  uint64_t communicator = 0;
  uint64_t bytes = 0;
  Function function = Function::kUnknown;

  bool operator==(const ExcerptOperation&) const = default;
};

struct ExcerptRow {
  uint32_t rank = 0;
  std::vector<ExcerptOperation> operations;

  bool operator==(const ExcerptRow&) const = default;
};

// A few steps of a few ranks, kept where a window showed what may become a finding.
struct Excerpt {
  // The numbers are stored: add to them, never renumber.
  enum class Topic : uint8_t { kUsualSteps, kLateRank, kSlowCommunicator };

  Topic topic = Topic::kUsualSteps;
  uint64_t subject = 0;  // the rank, or the communicator's id
  double lost_s = 0;     // in its window; the costliest are kept
  int64_t start_ns = 0;
  int64_t end_ns = 0;
  std::vector<int64_t> step_ends_ns;
  std::vector<ExcerptRow> rows;
  std::vector<ChainLink> chain;

  bool operator==(const Excerpt&) const = default;
};

struct HangChart {
  std::vector<uint32_t> ranks;  // its origins, or else its victims
  std::vector<ChainLink> chain;

  bool operator==(const HangChart&) const = default;
};

// What one host sent to another over the network.
struct HostPairChart {
  std::string from;
  std::string to;
  double bytes = 0;
  double send_wait_s = 0;
  // Of its slowest path, against like paths; 0 when there are none.
  double time_ratio = 0;
  double worst_time_ratio = 0;

  bool operator==(const HostPairChart&) const = default;
};

// What is drawn of a whole job. Its size does not grow with the job's length.
struct JobCharts {
  WindowSummary overview;  // its `number` is how many windows it holds
  std::vector<RankIdentity> ranks;
  std::vector<ChartCommunicator> communicators;
  std::vector<Excerpt> excerpts;
  std::vector<HangChart> hangs;
  std::vector<HostPairChart> host_pairs;

  bool operator==(const JobCharts&) const = default;
};

}  // namespace laggard
