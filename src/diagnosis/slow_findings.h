#pragma once

#include <vector>

#include "analysis/slow_transfers.h"
#include "diagnosis/job_facts.h"
#include "model/job_report.h"

namespace laggard {

Finding SlowFinding(const Slowdown& slowdown, const JobLayout& layout, const JobFacts& job);

// One row for each communicator, collective and size. A communicator's pairs of ranks share one.
std::vector<Bandwidth> Bandwidths(const BandwidthWatch& watch, const JobLayout& layout);

}  // namespace laggard
