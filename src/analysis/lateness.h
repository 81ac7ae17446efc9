#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "model/finding.h"

namespace laggard {

// Fewer steps than this give no verdict.
inline constexpr size_t kFewestStepsOfTrace = 3;

// How much later than its peers each of some like ranks made itself, step by step.
struct ExcessTable {
  ExcessTable(size_t row_count, std::vector<double> step_times_s, size_t first_judged,
              size_t end_judged)
      : rows(row_count),
        step_s(std::move(step_times_s)),
        first(first_judged),
        end(end_judged),
        hosts(row_count),
        excess_s(row_count * step_s.size()) {}

  std::span<float> Row(size_t row) {
    return std::span(excess_s).subspan(row * step_s.size(), step_s.size());
  }
  float At(size_t row, size_t step) const { return excess_s[row * step_s.size() + step]; }

  // Subtracts from each value the median of the other rows in its step.
  void CentreOnPeers();

  size_t rows;
  std::vector<double> step_s;
  size_t first;  // the steps to judge
  size_t end;
  std::vector<uint64_t> hosts;  // by row; equal for ranks that share a host
  std::vector<float> excess_s;
};

struct LateRun {
  uint32_t row = 0;
  Pattern pattern = Pattern::kSteady;
  uint32_t first_step = 0;
  uint32_t end_step = 0;
  std::vector<uint32_t> late_steps;  // all of them when steady
  double excess_s = 0;               // summed over those
  // Too few pauses to tell from chance in this table; they may add up over a long job.
  bool tentative = false;
};

// Finds the rows that are late by at least `min_share` of the step time, for long or again and
// again, and by more than the other rows' noise could explain.
std::vector<LateRun> FindLateRuns(const ExcessTable& table, double min_share);

// Whether `pauses` in `steps` are beyond chance for one of `ranks` ranks, given that the others
// had `peer_pauses` in `peer_steps`.
bool PausesStandOut(size_t pauses, size_t steps, size_t peer_pauses, size_t peer_steps,
                    size_t ranks);

}  // namespace laggard
