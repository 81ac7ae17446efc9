#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "model/job_report.h"

namespace laggard {

// True if a file that begins with `head` (a few KiB, decompressed) is the status that NCCL's RAS
// client prints, or a part of it, as text or as JSON.
bool IsRasStatus(std::string_view head);

// One report per job. Give all files in one call: snapshots that share a communicator are one
// job, and are compared. A file that cannot be used is added to `problems`, and the others are
// still read.
std::vector<JobReport> ReadRasStatus(const std::vector<std::string>& paths,
                                     std::vector<InputError>& problems);

}  // namespace laggard
