#include "diagnosis/repeat_offenders.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/text.h"

namespace laggard {
namespace {

constexpr size_t kJobsToRetire = 3;

struct Offence {
  size_t job;
  Finding* finding;
  const RankIdentity* rank;
};

size_t CountChecks(const JobReport& job, const std::string& host, CheckStatus status) {
  return std::ranges::count_if(
      job.checks, [&](const Check& check) { return check.host == host && check.status == status; });
}

// An earlier call, on fewer jobs, may have left a sentence with the same beginning.
void Restate(std::vector<std::string>& sentences, const std::string& beginning,
             const std::string& rest) {
  std::erase_if(sentences, [&](const auto& sentence) { return sentence.starts_with(beginning); });
  sentences.push_back(beginning + rest);
}

std::map<std::string, std::vector<Offence>> UnexplainedStragglers(std::span<JobReport> jobs) {
  std::map<std::string, std::vector<Offence>> by_uuid;
  for (size_t job = 0; job < jobs.size(); ++job) {
    for (Finding& finding : jobs[job].findings) {
      if (finding.kind != FindingKind::kStraggler || finding.cause != Cause::kUnknown) continue;
      for (const RankIdentity& rank : finding.ranks) {
        if (rank.gpu.uuid.empty() || CountChecks(jobs[job], rank.host, CheckStatus::kFound) > 0) {
          continue;
        }
        by_uuid[rank.gpu.uuid].push_back({job, &finding, &rank});
      }
    }
  }
  return by_uuid;
}

void Advise(const std::string& uuid, const std::vector<Offence>& offences,
            std::span<const JobReport> jobs) {
  std::set<std::pair<std::string, std::optional<int64_t>>> runs;  // a job given twice counts once
  std::set<std::optional<int32_t>> ranks;
  bool all_clean = true;
  for (const auto& [job, finding, rank] : offences) {
    runs.emplace(jobs[job].id.value_or("one with no id"), jobs[job].start_ns);
    ranks.insert(rank->rank);
    all_clean &= CountChecks(jobs[job], rank->host, CheckStatus::kClean) == kCheckCount;
  }
  if (runs.size() < 2) return;
  std::vector<std::string> ids;
  ids.reserve(runs.size());
  for (const auto& [id, start_ns] : runs) ids.push_back(id);
  const std::string evidence =
      fmt::format("{} jobs ({}), {}.{}", runs.size(), FormatList(ids),
                  all_clean ? "and checked clean each time"
                            : "and no check found a cause, though not all could be read",
                  ranks.size() == 1 && ranks.begin()->has_value()
                      ? " It had the same rank each time, so that rank's work is not ruled out."
                      : "");
  const std::string advice =
      runs.size() >= kJobsToRetire ? "retire it: this has recurred." : "retire it if this recurs.";
  for (const Offence& offence : offences) {
    Restate(offence.finding->evidence, uuid + " was a straggler in ", evidence);
    Restate(offence.finding->advice, "Keep " + uuid + " out of the largest jobs, and ", advice);
  }
}

}  // namespace

void AdviseOnRepeatOffenders(std::span<JobReport> jobs) {
  for (const auto& [uuid, offences] : UnexplainedStragglers(jobs)) Advise(uuid, offences, jobs);
}

}  // namespace laggard
