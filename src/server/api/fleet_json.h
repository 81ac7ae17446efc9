#pragma once

// The JSON of web/src/api/fleet.ts.

#include <span>
#include <string>
#include <string_view>

#include "diagnosis/gpu_history.h"
#include "server/api/tokens.h"
#include "server/fleet.h"

namespace laggard::api {

std::string ErrorJson(std::string_view message);
std::string JobListJson(std::span<const JobEntry> jobs);
std::string IncidentListJson(std::span<const Incident> incidents);
std::string OffendersJson(std::span<const ServedJob> jobs, size_t most);
std::string GpuHistoryJson(const std::string& uuid, std::span<const ServedJob> jobs);
std::string HostHistoryJson(const std::string& host, std::span<const ServedJob> jobs);
// A caller who is limited to one user gets no totals, and no trouble's words: they may name a job.
std::string StatusJson(const ServerStatus& status, std::span<const JobEntry> own_jobs,
                       const Caller& caller);

}  // namespace laggard::api
