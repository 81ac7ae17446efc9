#pragma once

#include <deque>
#include <string>
#include <vector>

#include "analysis/clock_alignment.h"
#include "analysis/job_analysis.h"
#include "model/job_report.h"

namespace laggard {

// The report on a job whose windows have all been analysed.
JobReport Summarise(const std::string& id, const std::deque<ProcessHistory>& processes,
                    const JobLayout& layout, const ClockAlignment& clocks,
                    const JobAnalysis& analysis, std::vector<Finding> hangs);

}  // namespace laggard
