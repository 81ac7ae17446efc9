#pragma once

#include <memory>
#include <span>
#include <vector>

#include "diagnosis/options.h"
#include "model/job_report.h"
#include "model/placement.h"
#include "model/reading.h"

namespace laggard {

// Runs the five checks on the jobs' hosts, and adds causes, node findings and versions. Readings of
// other hosts give one more report, with no id. Each source is read once.
void ExplainWithReadings(std::vector<JobReport>& jobs,
                         std::vector<std::unique_ptr<NodeSource>> sources,
                         std::span<const Placement> placements, const Scope& scope);

}  // namespace laggard
