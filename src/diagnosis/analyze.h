#pragma once

#include <memory>
#include <vector>

#include "diagnosis/options.h"
#include "model/block.h"
#include "model/job_report.h"
#include "model/timeline.h"

namespace laggard {

// Sorts the sources into jobs, reads each to its end a window at a time, and reports on the jobs
// that are in scope. `timeline`, if given, receives the operations that are in scope.
std::vector<JobReport> Analyze(std::vector<std::unique_ptr<BlockSource>> sources,
                               const EngineOptions& options = {}, TimelineSink* timeline = nullptr);

}  // namespace laggard
