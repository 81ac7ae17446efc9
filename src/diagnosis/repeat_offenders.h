#pragma once

#include <span>

#include "model/job_report.h"

namespace laggard {

// Finds each GPU, by UUID, that is a straggler in several of the jobs though no cause and no check
// explains it, and adds evidence and advice to those findings. A second call adds nothing.
void AdviseOnRepeatOffenders(std::span<JobReport> jobs);

}  // namespace laggard
