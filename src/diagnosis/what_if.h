#pragma once

#include "diagnosis/options.h"
#include "model/job_report.h"
#include "model/work_trace.h"

namespace laggard {

// Replays a framework's trace with measured and with ideal durations, and reports on the job.
// `options.scope` is left to the caller.
JobReport DiagnoseWorkTrace(const WorkTrace& trace, const EngineOptions& options = {});

}  // namespace laggard
