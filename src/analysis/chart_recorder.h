#pragma once

#include <vector>

#include "analysis/bandwidth_watch.h"
#include "analysis/clock_alignment.h"
#include "analysis/delay.h"
#include "analysis/lateness.h"
#include "analysis/measured_role.h"
#include "analysis/suspects.h"
#include "model/job_charts.h"

namespace laggard {

// What judging a window found on its way.
struct Judgement {
  std::vector<MeasuredRole> roles;
  std::vector<std::optional<ExcessTable>> excess;  // by role; none for ranks without peers
  std::vector<Suspect> suspects;
  std::vector<Delay> stragglers;
};

// A window that has just been judged.
struct JudgedWindow {
  const JobLayout& layout;
  const Window& window;
  const Matching& matching;
  const ClockAlignment& clocks;
  const BandwidthWatch& bandwidth;
  const Judgement& judgement;
};

// Keeps what is drawn of a job, in bounded memory. No verdict depends on it.
struct ChartRecorder {
  WindowSummary Add(const JudgedWindow& judged);
  // All but the hangs and the pairs of hosts.
  JobCharts Charts(const JobLayout& layout) const;

  WindowSummary overview;
  std::vector<Excerpt> excerpts;
};

}  // namespace laggard
