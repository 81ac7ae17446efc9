#pragma once

#include <span>

#include "import/ras_snapshot.h"
#include "model/job_report.h"

namespace laggard {

// Reports on one job from its snapshots, oldest first. There must be at least one.
JobReport JudgeRasSnapshots(std::span<const RasSnapshot> snapshots);

}  // namespace laggard
