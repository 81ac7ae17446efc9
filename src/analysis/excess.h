#pragma once

#include <vector>

#include "analysis/job_layout.h"
#include "analysis/job_replay.h"
#include "analysis/lateness.h"

namespace laggard {

// How late each member of a role made itself in each step, by the best evidence that it has: own
// work, else the durations of its operations, else when it issued them. Rows are members.
ExcessTable MeasureExcess(const MeasuredRole& role, const JobLayout& layout, const Window& window);

// The role's usual own work in each step.
std::vector<double> UsualWorkByStep(const OwnWork& work);

}  // namespace laggard
