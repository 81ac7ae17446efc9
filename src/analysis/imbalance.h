#pragma once

#include <vector>

#include "analysis/stragglers.h"

namespace laggard {

// Finds time lost to uneven work that is no GPU's fault: a heavy pipeline stage, and lateness that
// moves from rank to rank. `scenario` comes in with the stragglers fixed, and leaves with the work
// evened out as well, whether or not that gained enough for a finding.
std::vector<Delay> FindImbalance(const std::vector<MeasuredRole>& roles, const JobLayout& layout,
                                 const JobReplay& replay, Scenario& scenario);

// The role with a timeline whose steps stand for the job's: the largest. kNone if there is none.
uint32_t LeadingRole(const std::vector<MeasuredRole>& roles);

}  // namespace laggard
