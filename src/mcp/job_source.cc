#include "mcp/job_source.h"

namespace laggard::mcp {

Listing CatalogueSource::List(const std::optional<std::string>& name) {
  const Catalogue& catalogue = Read();
  Listing listing{.problems = catalogue.problems};
  for (const NamedJob& job : name ? MatchJobs(catalogue.jobs, *name) : NameJobs(catalogue.jobs)) {
    const JobReport& report = *job.report;
    listing.jobs.push_back(
        {.name = job.name,
         .simulated = report.simulated,
         .world_size = report.world_size,
         .start_ns = report.start_ns,
         .end_ns = report.end_ns,
         .slowdown = report.slowdown,
         .gpu_hours_lost = report.gpu_hours_lost,
         .no_verdict = report.no_verdict,
         .finding_count = report.findings.size(),
         .top_finding = report.findings.empty() ? "" : report.findings.front().summary});
  }
  return listing;
}

std::vector<NamedJob> CatalogueSource::Find(const std::vector<std::string>& names) {
  const Catalogue& catalogue = Read();
  std::vector<NamedJob> jobs;
  jobs.reserve(names.size());
  for (const std::string& name : names) jobs.push_back(FindJob(catalogue.jobs, name));
  return jobs;
}

}  // namespace laggard::mcp
