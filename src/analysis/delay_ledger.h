#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "analysis/delay.h"
#include "analysis/job_layout.h"
#include "analysis/suspects.h"

namespace laggard {

// A job's delays over all of its windows, summed by rank, so that it does not grow with the length
// of the job. A window of a large job may hold less than one step, and what it shows may be only
// that step's batch. So the ledger has the last word on what persists.
class DelayLedger {
 public:
  void Add(const Delay& delay);
  // Counts pauses that were too few to judge within their window.
  void AddTentative(const Suspect& suspect, const MeasuredRole& role);
  void EndWindow(size_t judged_steps, double judged_s);

  // Whether enough windows have shown who waits for this straggler.
  bool KnowsVictimsOf(uint32_t rank) const;

  // The end of the rank's latest pause among those too few to judge; 0 if none.
  int64_t LastPauseNs(uint32_t rank) const;

  // No rank is both an origin and a victim in what this returns.
  std::vector<Delay> Delays(const JobLayout& layout, double min_cost_share) const;

  void Keep(auto& archive) {
    archive(stragglers_, pauses_, stages_, rotating_, windows_, steps_, judged_s_);
  }

 private:
  struct Tally {
    Delay sum;
    size_t windows = 0;
    size_t last_window = 0;

    void Add(const Delay& delay, size_t window);
  };

  bool Persists(uint32_t rank, const JobLayout& layout, size_t all_windows_flagged) const;
  void AddStragglers(const JobLayout& layout, std::vector<Delay>& delays) const;
  void AddRarePauses(size_t rank_count, double min_cost_share, std::vector<Delay>& delays) const;
  void AddImbalance(std::vector<Delay>& delays) const;

  std::map<uint32_t, Tally> stragglers_;  // by rank
  std::map<uint32_t, Tally> pauses_;      // by rank
  std::map<uint32_t, Tally> stages_;      // by their first rank
  Tally rotating_;
  size_t windows_ = 0;
  size_t steps_ = 0;
  double judged_s_ = 0;
};

}  // namespace laggard
