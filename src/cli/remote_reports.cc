#include "cli/remote_reports.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <stdexcept>

#include "base/text.h"
#include "base/time.h"
#include "client/fleet_queries.h"
#include "diagnosis/scope.h"

namespace laggard {
namespace {

bool MayBeInScope(const Scope& scope, const JobEntry& job) {
  const auto wanted = [&](const std::string& host) { return HostInScope(scope, host); };
  if (!scope.hosts.empty() && std::ranges::none_of(job.hosts, wanted)) return false;
  if (!scope.from && !scope.to) return true;
  return job.start_ns && job.end_ns &&
         (!scope.from || Resolve(*scope.from, *job.start_ns) <= *job.end_ns) &&
         (!scope.to || Resolve(*scope.to, *job.start_ns) >= *job.start_ns);
}

std::string UnixSecondsOf(const std::optional<TimeBound>& bound, const JobEntry& job) {
  return bound ? fmt::format("{:.6f}", ToSeconds(Resolve(*bound, job.start_ns.value_or(0)))) : "";
}

}  // namespace

std::vector<JobReport> RemoteReports(const std::string& url, const ScopeFlags& flags) {
  const Scope scope = flags.Parse();
  if (scope.job.empty())
    throw std::invalid_argument("--server needs --job; `laggard jobs` lists them");
  ServerClient server(url);
  std::vector<JobEntry> jobs = FetchJobs(server, {{"job", scope.job}, {"limit", "1000"}});
  if (jobs.empty()) {
    throw std::runtime_error(
        fmt::format("{} has no job {}; `laggard jobs` lists them", server.origin(), scope.job));
  }
  std::ranges::stable_sort(jobs, {}, &JobEntry::start_ns);
  const bool narrowed = !scope.hosts.empty() || !scope.communicators.empty();
  std::vector<JobReport> reports;
  std::vector<std::string> choices;
  for (const JobEntry& job : jobs) {
    choices.push_back(fmt::format("job {} on {}", job.identity.id, FormatList(job.hosts)));
    if (!MayBeInScope(scope, job)) continue;
    for (JobReport& report :
         FetchReport(server, job.identity,
                     {{"hosts", flags.HostList()},
                      {"communicators", fmt::to_string(fmt::join(scope.communicators, ","))},
                      {"from", UnixSecondsOf(scope.from, job)},
                      {"to", UnixSecondsOf(scope.to, job)}})) {
      if (!narrowed || !report.ranks.empty() || !report.findings.empty())
        reports.push_back(std::move(report));
    }
  }
  if (reports.empty())
    throw std::runtime_error("nothing is in scope; the server holds " + FormatList(choices));
  return reports;
}

}  // namespace laggard
