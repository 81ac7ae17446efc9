#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "analysis/delay.h"
#include "analysis/suspects.h"

namespace laggard {

// A job's delays over all of its windows. Those that concern the same ranks are one entry, so the
// ledger does not grow with the length of the job.
class DelayLedger {
 public:
  void Add(Delay delay);
  // Counts pauses that were too few to judge within their window.
  void AddTentative(const Suspect& suspect, const MeasuredRole& role);
  void EndWindow(size_t judged_steps);

  // No rank is both an origin and a victim in what this returns.
  std::vector<Delay> Delays(size_t rank_count, double min_cost_share) const;

 private:
  std::vector<Delay> delays_;
  std::map<uint32_t, Delay> pauses_;  // by rank
  size_t windows_ = 0;
  size_t steps_ = 0;
};

}  // namespace laggard
