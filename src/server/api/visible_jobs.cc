#include "server/api/visible_jobs.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "base/text.h"
#include "server/api/refusal.h"
#include "store/served_jobs.h"

namespace laggard::api {
namespace {

constexpr size_t kMostJobsOfIncidents = 100;
constexpr size_t kMostFollowed = 4;  // stragglers of one report: each asks the store

// A job with a report of the server's making.
class AmendedJob : public JobData {
 public:
  AmendedJob(std::unique_ptr<JobData> job, JobReport report)
      : job_(std::move(job)), report_(std::move(report)) {}

  const JobEntry& entry() override { return job_->entry(); }
  const JobReport& report() override { return report_; }
  const JobCharts& charts() override { return job_->charts(); }
  std::vector<WindowSummary> Windows(TimeRange time, size_t most) override {
    return job_->Windows(time, most);
  }
  std::vector<std::unique_ptr<NodeSource>> Readings(const std::vector<std::string>& hosts,
                                                    TimeRange time) override {
    return job_->Readings(hosts, time);
  }
  std::vector<std::unique_ptr<ProfileSource>> Profiles(const std::vector<std::string>& hosts,
                                                       TimeRange time) override {
    return job_->Profiles(hosts, time);
  }

 private:
  std::unique_ptr<JobData> job_;
  JobReport report_;
};

Refusal NoSuchJob(const std::string& wanted) {
  return {404, fmt::format("there is no job \"{}\"", Printable(wanted))};
}

}  // namespace

std::vector<JobEntry> VisibleJobs::Jobs(JobFilter filter) const {
  if (!user_.empty()) {
    if (!filter.user.empty() && filter.user != user_) return {};
    filter.user = user_;
  }
  return fleet_.Jobs(filter);
}

std::vector<Incident> VisibleJobs::Incidents(IncidentFilter filter, const std::string& job) const {
  filter.user = user_;
  if (job.empty()) return fleet_.Incidents(filter);
  std::vector<Incident> incidents;
  for (const JobEntry& entry : Jobs({.job = job, .most = kMostJobsOfIncidents})) {
    filter.job_key = JobKey(entry.identity);
    std::ranges::move(fleet_.Incidents(filter), std::back_inserter(incidents));
  }
  std::ranges::stable_sort(incidents, std::greater(), &Incident::opened_ns);
  incidents.resize(std::min(incidents.size(), filter.most));
  return incidents;
}

std::vector<JobEntry> VisibleJobs::OwnJobs() const {
  std::vector<JobEntry> jobs = fleet_.OwnJobs();
  std::erase_if(jobs, [&](const JobEntry& job) { return !Sees(job.identity); });
  return jobs;
}

std::string VisibleJobs::KeyOf(const std::string& wanted) const {
  if (wanted.empty()) throw NoSuchJob(wanted);
  const auto has_the_key = [&](const JobEntry& job) { return JobKey(job.identity) == wanted; };
  if (std::ranges::any_of(OwnJobs(), has_the_key)) return wanted;
  std::vector<JobEntry> jobs = Jobs({.job = wanted});
  if (std::ranges::any_of(jobs, has_the_key)) return wanted;
  // An id means that run, and not also its restarts.
  const auto has_the_id = [&](const JobEntry& job) { return job.identity.id == wanted; };
  if (std::ranges::any_of(jobs, has_the_id)) std::erase_if(jobs, std::not_fn(has_the_id));
  if (jobs.empty()) throw NoSuchJob(wanted);
  std::vector<std::string> keys;
  keys.reserve(jobs.size());
  for (const JobEntry& job : jobs) keys.push_back(JobKey(job.identity));
  if (keys.size() == 1) return keys.front();
  throw Refusal(409, Printable(fmt::format("\"{}\" is several jobs; choose one of: {}", wanted,
                                           FormatList(keys))));
}

std::unique_ptr<JobData> VisibleJobs::Open(const std::string& wanted) const {
  std::unique_ptr<JobData> job = fleet_.Job(KeyOf(wanted));
  if (!job || !Sees(job->entry().identity)) throw NoSuchJob(wanted);
  return job;
}

std::unique_ptr<JobData> VisibleJobs::OpenWithHistory(const std::string& wanted) const {
  std::unique_ptr<JobData> job = Open(wanted);
  if (std::ranges::count(job->report().findings, FindingKind::kStraggler, &Finding::kind) == 0) {
    return job;
  }
  JobReport report = job->report();
  try {
    AddHistory(job->entry(), report);
  } catch (const std::runtime_error& error) {
    report.blind_spots.push_back(
        fmt::format("What other jobs show of its GPUs could not be read: {}", error.what()));
  }
  return std::make_unique<AmendedJob>(std::move(job), std::move(report));
}

void VisibleJobs::AddHistory(const JobEntry& entry, JobReport& report) const {
  const std::vector<Incident> incidents = fleet_.Incidents({.job_key = JobKey(entry.identity)});
  size_t followed = 0;
  for (Finding& finding : report.findings) {
    // The incidents may be of a later report, whose findings have other numbers.
    const auto incident = std::ranges::find_if(incidents, [&](const Incident& one) {
      return one.finding_id == finding.id && one.kind == FindingKind::kStraggler &&
             one.kind == finding.kind && !one.ranks.empty() &&
             std::ranges::count(finding.ranks, one.ranks.front().rank, &RankIdentity::rank) > 0;
    });
    if (incident == incidents.end()) continue;
    std::vector<ServedJob> jobs = JobsToFollow(fleet_.store(), entry, *incident);
    std::erase_if(jobs, [&](const ServedJob& job) { return !Sees(job.entry.identity); });
    std::ranges::move(FollowTheGpu(*incident, jobs), std::back_inserter(finding.evidence));
    if (++followed == kMostFollowed) return;
  }
}

std::vector<ServedJob> VisibleJobs::WithOffenders() const {
  return JobsForOffenders(fleet_.store(), user_);
}

std::vector<ServedJob> VisibleJobs::OnGpu(const std::string& uuid) const {
  return JobsForGpu(fleet_.store(), uuid, user_);
}

std::vector<ServedJob> VisibleJobs::OnHost(const std::string& host) const {
  return JobsForHost(fleet_.store(), host, user_);
}

}  // namespace laggard::api
