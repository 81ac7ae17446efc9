#pragma once

#include <vector>

#include "analysis/delay.h"
#include "diagnosis/job_facts.h"
#include "model/finding.h"

namespace laggard {

// A straggler or an imbalance, in words and figures. `ranks` and `victims` name the delay's.
Finding DelayFinding(const Delay& delay, std::vector<RankIdentity> ranks,
                     std::vector<RankIdentity> victims, const JobFacts& job);

// Writes the summary and advice of a straggler or imbalance from its other fields.
void ExplainDelay(const JobFacts& job, Finding& finding);

}  // namespace laggard
