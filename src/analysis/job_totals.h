#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "analysis/job_replay.h"
#include "analysis/matching.h"

namespace laggard {

struct RankTotals {
  // Raw sums over matched collectives.
  uint64_t last_count = 0;
  int64_t peers_waited_ns = 0;
  int64_t own_wait_ns = 0;
  // Over all its launches, Send and Recv included.
  int64_t wait_ns = 0;
  int64_t transfer_ns = 0;
  // Only where it has a timeline.
  double work_s = 0;
  double usual_work_s = 0;  // its role's
  double communicating_s = 0;
  double hidden_s = 0;  // of that, the time in which it also worked
  std::optional<uint32_t> role;
};

// Step times to a part in a thousand, in bounded memory.
class StepHistogram {
 public:
  void Add(double step_s);
  uint64_t count() const { return count_; }
  double Quantile(double share) const;

  void Keep(auto& archive) { archive(buckets_, count_); }

 private:
  std::map<int, uint64_t> buckets_;
  uint64_t count_ = 0;
};

// What adds up over a job's windows, findings aside.
struct JobTotals {
  // `counted` says, by communicator, whose operations are in scope.
  void AddOperations(const JobLayout& layout, const Window& window, const Matching& matching,
                     const std::vector<bool>& counted);
  void AddRoles(const std::vector<MeasuredRole>& roles);

  std::vector<RankTotals> ranks;
  uint64_t operations = 0;
  uint64_t distrusted = 0;
  uint64_t untimed = 0;
  uint64_t unpairable = 0;  // kernels of Sends and Recvs with unknown peers
  uint64_t collectives_matched = 0;
  std::optional<int64_t> start_ns;  // Unix time
  std::optional<int64_t> end_ns;
  StepHistogram steps;
  // The replays with measured and with ideal durations.
  double measured_s = 0;
  double ideal_s = 0;
  // The most that any window offered to judge by.
  size_t largest_role = 0;
  size_t most_judged_steps = 0;
  size_t ranks_without_peers = 0;  // in the window with the fewest
  size_t windows = 0;
  bool ranks_met = false;  // enough ranks of some barrier or pair were recorded
  Evidence evidence = Evidence::kNothing;
};

// Whether enough ranks of any barrier or pair were recorded for waits to be traced.
bool RanksMeet(const JobLayout& layout, const Matching& matching);

}  // namespace laggard
