#include "server/api/scoped_report.h"

#include "diagnosis/scope.h"

namespace laggard::api {
namespace {

Selection Selected(const JobCharts& charts, const Scope& scope) {
  std::vector<bool> host_in_scope;
  host_in_scope.reserve(charts.ranks.size());
  for (const RankIdentity& rank : charts.ranks) {
    host_in_scope.push_back(HostInScope(scope, rank.host));
  }
  Selection selection;
  for (const ChartCommunicator& communicator : charts.communicators) {
    if (!CommunicatorInScope(scope, communicator.id, communicator.name)) continue;
    for (const uint32_t rank : communicator.ranks) {
      if (!host_in_scope.at(rank)) continue;
      selection.AddRank(charts.ranks[rank]);
      selection.AddCommunicator(communicator.id);
    }
  }
  return selection;
}

void KeepFindingsWithin(const Scope& scope, JobReport& report) {
  TimeRange time;
  if (scope.from) time.from_ns = Resolve(*scope.from, report.start_ns.value_or(0));
  if (scope.to) time.to_ns = Resolve(*scope.to, report.start_ns.value_or(0));
  std::erase_if(report.findings, [&](const Finding& finding) {
    const bool has_ended = finding.kind != FindingKind::kHang && finding.end_ns;
    return !time.Overlaps(finding.start_ns.value_or(INT64_MIN),
                          has_ended ? *finding.end_ns : INT64_MAX);
  });
  report.blind_spots.emplace_back(
      "The span of time only chooses the findings. All figures are those of the whole job.");
}

}  // namespace

JobReport ScopedReport(JobData& job, const Scope& scope) {
  JobReport report = job.report();
  if (!scope.hosts.empty() || !scope.communicators.empty()) {
    Selected(job.charts(), scope).Narrow(report);
    NarrowNodes(scope, report);
  }
  if (scope.from || scope.to) KeepFindingsWithin(scope, report);
  return report;
}

}  // namespace laggard::api
