#pragma once

#include "analysis/mismatch.h"
#include "model/finding.h"

namespace laggard {

// Blames the ranks that differ from the majority, or nobody where there is none.
Finding MismatchFinding(const Mismatch& mismatch, const JobLayout& layout);

}  // namespace laggard
