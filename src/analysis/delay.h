#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "analysis/roles.h"
#include "model/finding.h"

namespace laggard {

// A stretch in which a job lost time to some ranks' own work. Its sums add up across windows.
struct Delay {
  Pattern pattern = Pattern::kSteady;  // kSteady, kPauses, kStage or kRotating
  Evidence evidence = Evidence::kTimeline;
  std::vector<uint32_t> ranks;  // JobLayout::ranks, sorted
  std::vector<uint32_t> victims;
  int64_t start_ns = 0;  // Unix time
  int64_t end_ns = 0;
  bool from_start = false;
  bool periodic = false;          // its steps are training steps, not mere stretches
  bool well_founded = false;      // its window held enough of those to judge by itself
  bool against_own_past = false;  // the ranks have no peers that do the same work
  uint32_t peers = 0;             // the ranks that they were compared with
  uint32_t episodes = 1;
  uint64_t steps = 0;
  uint64_t late_steps = 0;

  // For one of the ranks, over the late steps.
  double excess_s = 0;
  double usual_work_s = 0;
  double excess_with_side_s = 0;  // the part for which the input shows when the CPU issued
  double host_excess_s = 0;       // of that, the part before the CPU had issued

  // Its steps as they ran, and with this delay fixed.
  double measured_s = 0;
  double fixed_s = 0;
  // The same with all other delays of its kind fixed, since one can hide behind another.
  double alone_s = 0;
  double all_fixed_s = 0;
  bool cost_is_bound = false;
  double guessed_share = 0;  // of the role's work, the part that missing records hide

  double lost_s() const { return alone_s - all_fixed_s; }
  bool blames_ranks() const { return pattern == Pattern::kSteady || pattern == Pattern::kPauses; }

  // Without a replay, all of its lateness in `span_s` counts as lost.
  void PriceAsBound(double span_s) {
    measured_s = alone_s = span_s;
    fixed_s = all_fixed_s = std::max(span_s - excess_s, span_s / 10);
    cost_is_bound = true;
  }
};

}  // namespace laggard
