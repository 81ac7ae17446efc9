#include "server/api/mcp_source.h"

#include <stdexcept>

namespace laggard::api {

mcp::Listing McpSource::List(const std::optional<std::string>& name) {
  mcp::Listing listing;
  for (const JobEntry& job : jobs_.Jobs({.job = name.value_or("")})) {
    const bool has_findings = job.findings > 0;
    listing.jobs.push_back({.name = JobKey(job.identity),
                            .simulated = job.simulated,
                            .start_ns = job.start_ns,
                            .end_ns = job.end_ns,
                            .slowdown = job.slowdown,
                            .gpu_hours_lost = job.gpu_hours_lost,
                            .no_verdict = has_findings ? "" : job.headline,
                            .finding_count = job.findings,
                            .top_finding = has_findings ? job.headline : "",
                            .user = job.identity.user,
                            .state = std::string(Name(job.state))});
  }
  return listing;
}

std::vector<mcp::NamedJob> McpSource::Find(const std::vector<std::string>& names) {
  found_.clear();
  std::vector<mcp::NamedJob> named;
  for (const std::string& name : names) {
    JobData& job = *found_.emplace_back(jobs_.OpenWithHistory(name));
    named.push_back({JobKey(job.entry().identity), &job.report()});
  }
  return named;
}

FlameGraph McpSource::Flame(const JobReport& job, const FlameRequest& request) {
  for (const std::unique_ptr<JobData>& data : found_) {
    if (&data->report() == &job) return SelectFlameGraph({job}, data->Profiles({}, {}), request);
  }
  throw std::logic_error("a profile was asked of a job that was not found first");
}

}  // namespace laggard::api
