#pragma once

#include <vector>

#include "model/finding.h"
#include "sim/job_spec.h"

namespace laggard::bench {

// The usual rule, as a baseline: in each collective the rank with the shortest kernel is late, by
// its peers' mean wait. It names the ranks whose lateness adds up to 5% of the job. Each rank's
// four longest are forgiven, so that warm-up and a checkpoint do not count against the rule.
std::vector<Finding> ShortestKernelFindings(const sim::JobSpec& spec);

}  // namespace laggard::bench
