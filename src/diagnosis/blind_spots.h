#pragma once

#include <deque>
#include <string>
#include <vector>

#include "analysis/job_totals.h"

namespace laggard {

// Why nothing can be said about late ranks; empty if something can.
std::string WhyNoVerdict(const JobLayout& layout, const JobTotals& totals);

// What the input did not show, so that "nothing found" is not read as "healthy".
std::vector<std::string> BlindSpots(const std::deque<ProcessHistory>& processes,
                                    const JobLayout& layout, const JobTotals& totals);

}  // namespace laggard
