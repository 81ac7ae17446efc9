#pragma once

#include <string>
#include <vector>

#include "cli/scope_flags.h"
#include "model/job_report.h"

namespace laggard {

inline constexpr const char* kServerFlagHelp =
    "The server's URL; by default LAGGARD_SERVER, or else http://127.0.0.1:7433";

// A server's reports on the jobs that --job selects, the oldest first. Throws, with a message for
// the user, when nothing is in scope.
std::vector<JobReport> RemoteReports(const std::string& url, const ScopeFlags& flags);

}  // namespace laggard
