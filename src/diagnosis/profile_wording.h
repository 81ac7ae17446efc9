#pragma once

#include <string>
#include <vector>

#include "analysis/profile_excess.h"
#include "analysis/profile_kernels.h"
#include "model/finding.h"

namespace laggard {

// These put what profiles show into a finding: its functions, evidence, advice and cause. A cause
// that a node check named stays, with its advice.

void DescribeCpuExcess(const CpuExcess& excess, const std::vector<RankIdentity>& ranks,
                       Finding& finding);
void DescribeGpuExcess(const GpuExcess& excess, const std::vector<RankIdentity>& ranks,
                       Finding& finding);
// Of a rotating imbalance. `excess` is the mean of the ranks that were read.
void DescribeSharedActivity(const CpuExcess& excess, bool covers_whole_loss, Finding& finding);

std::string_view Name(Activity activity);  // as in the JSON report; empty for none
std::string_view InWords(Activity activity);

}  // namespace laggard
