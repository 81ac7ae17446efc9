#pragma once

#include <vector>

#include "analysis/delay.h"
#include "analysis/job_layout.h"
#include "analysis/job_replay.h"
#include "analysis/suspects.h"

namespace laggard {

// A replay: its durations, and the ends that they give.
struct Scenario {
  JobReplay::Durations durations;
  JobReplay::Ends ends;
};

// Fills in what a delay's role and steps say about it.
Delay DelayIn(const MeasuredRole& role, Pattern pattern, size_t first_step, size_t end_step);

// The judged steps from `first` to `end`, less the few that are long even in `ideal_s`, such as a
// checkpoint. Such a step would dilute what a fault costs in an ordinary one.
std::vector<size_t> OrdinarySteps(const std::vector<double>& ideal_s, size_t first, size_t end);

double SumAt(const std::vector<double>& values, const std::vector<size_t>& indexes);

// Joins the suspects of one host that are late together, prices each such set by replay, and keeps
// those that cost at least `min_cost_share`. `scenario` comes in as measured and leaves with all
// suspects fixed.
std::vector<Delay> PriceStragglers(const std::vector<Suspect>& suspects,
                                   const std::vector<MeasuredRole>& roles, const JobLayout& layout,
                                   const JobReplay& replay, double min_cost_share,
                                   Scenario& scenario);

}  // namespace laggard
