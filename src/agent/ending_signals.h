#pragma once

namespace laggard {

// Holds back SIGTERM and SIGINT, and returns a descriptor that can be read when one has come. It
// ignores the signals that Slurm passes to all processes of a job. Call it before starting a
// thread.
int OpenEndingSignals(bool is_in_job);

}  // namespace laggard
