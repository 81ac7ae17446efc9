#pragma once

#include <optional>

#include "analysis/bandwidth_watch.h"
#include "analysis/chart_recorder.h"
#include "analysis/delay_ledger.h"
#include "analysis/job_totals.h"
#include "analysis/lane_kinds.h"
#include "analysis/mismatch.h"

namespace laggard {

// Judges a job one window after another, and keeps only what adds up.
class JobAnalysis {
 public:
  JobAnalysis(double min_cost_share, double min_bandwidth_drop)
      : min_cost_share_(min_cost_share), bandwidth_(min_bandwidth_drop) {}

  // `counted` says, by communicator, whose operations count in the totals.
  void Count(const JobLayout& layout, const Window& window, const Matching& matching,
             const std::vector<bool>& counted);
  // For the window just counted, or what is left of it after `cuts` stretches were taken out.
  Judgement Judge(const JobLayout& layout, const Window& window, const LaneKinds& kinds,
                  Matching& matching, size_t cuts = 0);
  // For a window before the time of interest: it only teaches what bandwidth is normal.
  void Skim(const JobLayout& layout, Matching& matching);
  void Finish(const JobLayout& layout);

  void set_ranks_away(bool away) { bandwidth_.set_ranks_away(away); }
  // For judging ahead of time: a rank that is late for less than this is no suspect, and imbalance
  // must last several times as long.
  void set_shortest_run_s(double seconds) { shortest_run_s_ = seconds; }

  const DelayLedger& ledger() const { return ledger_; }
  const JobTotals& totals() const { return totals_; }
  std::vector<Delay> Delays(const JobLayout& layout) const;
  const BandwidthWatch& bandwidth() const { return bandwidth_; }
  const std::optional<Mismatch>& mismatch() const { return mismatch_; }

  void Keep(auto& archive) {
    archive(min_cost_share_, shortest_run_s_, totals_, ledger_, bandwidth_, past_, mismatch_,
            at_job_start_);
  }

 private:
  void FindDelays(const JobLayout& layout, const Window& window, const Matching& matching,
                  Judgement& judgement, bool slow_transfers);

  double min_cost_share_;
  double shortest_run_s_ = 0;
  JobTotals totals_;
  DelayLedger ledger_;
  BandwidthWatch bandwidth_;
  OwnPast past_;
  std::optional<Mismatch> mismatch_;
  bool at_job_start_ = true;
};

}  // namespace laggard
