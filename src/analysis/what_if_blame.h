#pragma once

#include <cstddef>
#include <vector>

#include "analysis/what_if.h"

namespace laggard {

// With fewer, a slow worker cannot be told from an unlucky batch.
inline constexpr size_t kFewestStepsForBlame = 4;

struct Gain {
  double speedup = 1;
  double lost_s = 0;
};

// A worker whose compute is longer than that of its stage's other workers, and not by chance.
struct SlowWorker {
  size_t worker = 0;
  std::vector<size_t> steps;  // in which it was slow; consecutive unless `pauses`
  bool pauses = false;
  double compute_ratio = 1;  // to its peers', in those steps
  Gain gain;                 // from its first to its last slow step, with other slow workers fixed
};

// Where a trace's slowdown comes from. Each part is priced with those before it fixed.
struct WhatIfBlame {
  std::vector<SlowWorker> slow_workers;
  Gain even_steps;   // from evening out compute within each stage in each step
  Gain even_stages;  // from evening it out between stages
  Gain ideal_transfers;
  std::vector<double> stage_compute_ratios;  // to the median stage's
  double slowest_worker_ratio = 1;           // its compute over the median of its stage
};

WhatIfBlame BlameWork(const WhatIfReplay& replay);

}  // namespace laggard
