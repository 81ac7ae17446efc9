#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "analysis/clock_alignment.h"
#include "analysis/matching.h"
#include "diagnosis/disturbance.h"
#include "model/job_report.h"

namespace laggard {

// A copy of a window from which the disturbed stretches are cut, on all ranks alike, and the gaps
// closed. Merely making the sampled ranks' work unknown would count those steps as healthy ones,
// and so split a straggler's finding and lower its cost.
struct UndisturbedWindow {
  std::vector<std::vector<Event>> events;
  Window window;      // of `events`
  Matching matching;  // its groups keep the times at which they really ended
  size_t cuts = 0;
};

class DisturbanceCutter {
 public:
  explicit DisturbanceCutter(std::vector<Disturbance> disturbances);
  // For the windows still to come.
  void Add(const Disturbance& disturbance);

  // Gives nothing if no disturbance touches the window. `clocks` must have been fitted to it.
  std::optional<UndisturbedWindow> Cut(const JobLayout& layout, const Window& window,
                                       const Matching& matching, ClockAlignment clocks);

  // Says what has been left out, if anything, and prices slow collectives without it.
  void Explain(JobReport& report) const;

  void Keep(auto& archive) { archive(disturbances_, lengths_ns_); }

 private:
  std::span<const Disturbance> Of(const RankIdentity& rank) const;

  std::vector<Disturbance> disturbances_;  // by host and pid
  std::map<int64_t, int64_t> lengths_ns_;  // of what was left out, by its end on the job's clock
};

}  // namespace laggard
