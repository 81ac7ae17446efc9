#pragma once

#include <cstdint>

#include "sim/job_spec.h"

namespace laggard::sim {

// A family of jobs.
struct JobFamily {
  Layout layout = Layout::kDdp;
  FaultKind fault = FaultKind::kNone;
  bool midway = false;  // the fault begins while the job runs
  int ranks = 0;        // a power of two from 256 up, or 0 for anything from 2 to 128
};

// False if the layout has no such fault, or has nothing that the fault could be compared with.
bool Applies(const JobFamily& family);

// A job of the family, with its size, shape, fault and quality of recording drawn from `seed`.
// Throws std::invalid_argument unless Applies(family).
JobSpec DrawJob(const JobFamily& family, uint64_t seed);

}  // namespace laggard::sim
