#pragma once

#include "analysis/hang.h"
#include "model/finding.h"

namespace laggard {

// Puts a hang into words: who, in what way, the evidence and the next step. `is_live` says that
// the job still runs.
Finding DescribeHang(const ConnectedRanks& job, const Hang& hang, bool is_live);

}  // namespace laggard
