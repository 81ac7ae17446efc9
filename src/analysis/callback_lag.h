#pragma once

#include "analysis/job_layout.h"
#include "analysis/matching.h"

namespace laggard {

// For processes with Process::stamps_lag, moves each operation to where its promptest rank puts it,
// since the ranks of a collective end together. Left in, a lag would make a queued operation look
// as if its rank had worked all the while. Needs Group::end_ns.
void RemoveCallbackLag(const JobLayout& layout, const Window& window, const Matching& matching);

}  // namespace laggard
