#pragma once

#include <span>
#include <string>

#include "report/json_report.h"
#include "views/job_data.h"

namespace laggard {

// The type Embedded of web/src/api/job.ts: every view of the jobs, with their findings'
// flamegraphs.
std::string EmbeddedJson(std::span<JobData* const> jobs, std::span<const ReportedProblem> problems);

// The web application with that in it, as one page that needs nothing else.
std::string HtmlReport(std::span<JobData* const> jobs, std::span<const ReportedProblem> problems);

}  // namespace laggard
