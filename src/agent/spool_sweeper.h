#pragma once

#include <chrono>
#include <span>

#include "agent/rank_process.h"
#include "config/spool.h"

namespace laggard {

// Removes the folders and labels of the jobs that have no rank, no file left and no change for
// `quiet`. Returns whether any job remains.
bool SweepSpool(const UserSpool& spool, std::span<const RankProcess> ranks,
                std::chrono::seconds quiet);

// Removes the user's folder, unless a job has come.
void RemoveEmptySpool(const UserSpool& spool);

}  // namespace laggard
