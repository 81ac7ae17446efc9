#pragma once

#include "analysis/hang.h"
#include "model/job_charts.h"

namespace laggard {

// Adds who waits for whom in `hang`, and any rank that `charts` lacks.
void ChartHang(const ConnectedRanks& job, const Hang& hang, JobCharts& charts);

}  // namespace laggard
