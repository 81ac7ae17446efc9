#pragma once

#include "launch/launch.h"
#include "launch/run_identity.h"

namespace laggard {

// What the supervisor tells the observer when the job has ended: a sum of these.
inline constexpr int kJobFailed = 1;
inline constexpr int kJobInterrupted = 2;
inline constexpr int kJobNeverStarted = 4;

// All that reads the recordings: watches for hangs until the job's end is told on `socket`, and
// then has the report printed, if that falls to this copy.
void Observe(int socket, const RunIdentity& run, const LaunchOptions& options,
             const PrintReport& print_report);

}  // namespace laggard
