#pragma once

#include <span>
#include <string>

#include "model/job_report.h"

namespace laggard {

// The report for people. Its length does not grow with a job's size unless `verbose`, which shows
// every finding and adds the tables of ranks and bandwidths.
std::string TextReport(std::span<const JobReport> jobs, bool verbose = false);

// One finding, as it stands in the report on `job`.
std::string FindingText(const Finding& finding, const JobReport& job = {});

// False for logs and traces, which hold only what has finished.
bool ShowsHangs(const JobReport& job);

}  // namespace laggard
