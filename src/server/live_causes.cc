#include "server/live_causes.h"

#include <algorithm>

#include "diagnosis/explain.h"
#include "diagnosis/profile_findings.h"
#include "server/incident_book.h"
#include "server/sample_shelf.h"

namespace laggard {
namespace {

void TakeExplanation(const Finding& from, Finding& into) {
  into.cause = from.cause;
  into.confidence = from.confidence;
  into.summary = from.summary;
  into.evidence = from.evidence;
  into.advice = from.advice;
  into.functions = from.functions;
  into.flamegraphs = from.flamegraphs;
  if (from.slow_operation && into.slow_operation && into.slow_operation->suspect_hosts.empty())
    into.slow_operation->suspect_hosts = from.slow_operation->suspect_hosts;
}

void Number(JobReport& report) {
  for (size_t i = 0; i < report.findings.size(); ++i)
    report.findings[i].id = static_cast<int32_t>(i + 1);
}

bool IsSame(const Finding& a, const Finding& b) {
  return a.kind == b.kind && a.pattern == b.pattern && a.ranks == b.ranks &&
         FaultSubject::Of(a).Meets(FaultSubject::Of(b));
}

}  // namespace

const Finding* LiveCauses::Earlier(const Finding& finding) const {
  if (!explained_) return nullptr;
  const auto found = std::ranges::find_if(explained_->findings, [&](const Finding& other) {
    const bool is_apart = finding.start_ns && other.end_ns && *other.end_ns < *finding.start_ns;
    return !is_apart && IsSame(finding, other);
  });
  return found == explained_->findings.end() ? nullptr : &*found;
}

bool LiveCauses::KnowsAll(const JobReport& report) const {
  return explained_ && explained_->ranks.size() == report.ranks.size() &&
         std::ranges::all_of(report.findings, [&](const Finding& one) { return Earlier(one); });
}

void LiveCauses::Explain(JobLook& look, const std::vector<SharedPiece>& readings,
                         const std::vector<SharedPiece>& profiles,
                         std::optional<int64_t> horizon_ns) {
  std::vector<Finding> lasting;
  for (size_t i = 0; i < look.ongoing.size(); ++i) {
    if (look.ongoing[i]) lasting.push_back(look.report.findings[i]);
  }
  const std::vector<std::string> blind_spots = look.report.blind_spots;
  std::vector<JobReport> reports;
  reports.push_back(std::move(look.report));
  ExplainWithReadings(reports, OpenReadings(readings), {}, {});
  JobReport& report = look.report = std::move(reports.front());
  Number(report);
  ExplainWithProfiles(report, OpenProfiles(profiles));

  look.ongoing.clear();
  for (Finding& finding : report.findings) {
    // The readings that showed its cause, or how the node was before, may no longer be at hand.
    const bool began_before = horizon_ns && finding.start_ns && *finding.start_ns < *horizon_ns;
    const Finding* earlier = began_before ? Earlier(finding) : nullptr;
    if (earlier != nullptr && (finding.cause == Cause::kUnknown || finding.end_ns < horizon_ns) &&
        earlier->cause != Cause::kUnknown)
      TakeExplanation(*earlier, finding);
    look.ongoing.push_back(finding.node || std::ranges::any_of(lasting, [&](const Finding& other) {
                             return other.start_ns == finding.start_ns && IsSame(finding, other);
                           }));
  }
  // An Xid stays a finding when the sample that held it is no longer at hand.
  for (size_t i = 0; horizon_ns && explained_ && i < explained_->findings.size(); ++i) {
    const Finding& old = explained_->findings[i];
    if (!old.node || std::ranges::any_of(report.findings, [&](const Finding& finding) {
          return finding.cause == old.cause &&
                 FaultSubject::Of(finding).hosts == FaultSubject::Of(old).hosts;
        }))
      continue;
    report.findings.push_back(old);
    look.ongoing.push_back(false);
  }
  Number(report);
  added_blind_spots_ = report.blind_spots;
  std::erase_if(added_blind_spots_,
                [&](const std::string& text) { return std::ranges::count(blind_spots, text) > 0; });
  explained_ = report;
  lasting_ = look.ongoing;
}

void LiveCauses::CarryOver(JobLook& look) const {
  if (!explained_) return;
  JobReport& report = look.report;
  for (Finding& finding : report.findings) {
    if (const Finding* earlier = Earlier(finding)) TakeExplanation(*earlier, finding);
  }
  for (size_t i = 0; i < explained_->findings.size(); ++i) {
    if (!explained_->findings[i].node) continue;
    report.findings.push_back(explained_->findings[i]);
    look.ongoing.push_back(i < lasting_.size() && lasting_[i]);
  }
  Number(report);
  report.checks = explained_->checks;
  report.versions = explained_->versions;
  report.settings = explained_->settings;
  report.input_kinds = explained_->input_kinds;
  std::ranges::copy(added_blind_spots_, std::back_inserter(report.blind_spots));
}

}  // namespace laggard
