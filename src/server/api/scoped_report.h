#pragma once

#include "diagnosis/options.h"
#include "views/job_data.h"

namespace laggard::api {

// The job's report, narrowed as `analyze` would. Its operations are gone, so a span of time picks
// findings and leaves the figures those of the whole job; a blind spot says so.
JobReport ScopedReport(JobData& job, const Scope& scope);

}  // namespace laggard::api
