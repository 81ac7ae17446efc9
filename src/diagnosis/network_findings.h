#pragma once

#include <span>

#include "analysis/network_blame.h"
#include "model/job_report.h"

namespace laggard {

// For a job without network steps: asks for them where a slow collective has no suspect.
void AdviseNetworkSteps(JobReport& report);

// Names the ranks whose paths are slow while each slow collective lasts.
void ExplainSlowCollectives(std::span<const NetworkPath> paths, JobReport& report);

// Adds a finding for paths that have always been several times slower than their like, unless one
// of the report's findings covers them.
void AddPathsSlowFromStart(std::span<const NetworkPath> paths, JobReport& report);

}  // namespace laggard
