#include "store/served_jobs.h"

#include <algorithm>
#include <functional>
#include <map>
#include <set>

namespace laggard {
namespace {

constexpr size_t kMostRows = 10'000;
constexpr size_t kMostOtherRuns = 8;  // each is read with all of its GPUs

class JobGatherer {
 public:
  JobGatherer(Store& store, const std::string& user) : store_(store), user_(user) {}

  void Add(const JobEntry& entry) { jobs_[JobKey(entry.identity)].entry = entry; }

  // An incident can be stored a moment before its job.
  void Add(const std::vector<Incident>& incidents) {
    for (const Incident& incident : incidents) {
      const ServedJob unlisted = {{.identity = incident.job, .updated_ns = incident.opened_ns}};
      auto& known = jobs_.try_emplace(JobKey(incident.job), unlisted).first->second.incidents;
      if (std::ranges::count(known, incident.id, &Incident::id) == 0) known.push_back(incident);
    }
  }

  // The jobs that these GPUs served, and those that ran on `hosts`.
  void AddUses(const std::vector<GpuUse>& uses, std::set<std::string> hosts = {}) {
    for (const GpuUse& use : uses) hosts.insert(use.rank.host);
    if (hosts.empty()) return;
    for (const JobEntry& entry :
         store_.Jobs({.user = user_, .hosts = {hosts.begin(), hosts.end()}, .most = kMostRows})) {
      Add(entry);
    }
    for (const GpuUse& use : uses) {
      const auto job = jobs_.find(use.job_key);
      if (job != jobs_.end()) job->second.ranks.push_back(use.rank);
    }
  }

  // The user's runs of the same work that are nearest to it in time, wherever they ran.
  void AddOtherRunsOf(const JobEntry& own) {
    std::vector<JobEntry> runs = store_.Jobs({.user = own.identity.user});
    std::erase_if(runs, [&](const JobEntry& run) {
      return JobKey(run.identity) == JobKey(own.identity) || !IsSameWork(own, run);
    });
    std::ranges::stable_sort(
        runs, {}, [&](const JobEntry& run) { return std::abs(run.updated_ns - own.updated_ns); });
    runs.resize(std::min(runs.size(), kMostOtherRuns));
    for (const JobEntry& run : runs) {
      const std::string key = JobKey(run.identity);
      Add(run);
      Add(store_.Incidents({.job_key = key}));
      jobs_[key].ranks.clear();
      for (const GpuUse& use : store_.GpuUses({.job_key = key})) {
        jobs_[key].ranks.push_back(use.rank);
      }
    }
  }

  // `incidents` has the latest first.
  void AddOtherRunsOfLatestStraggler(const std::vector<Incident>& incidents) {
    const auto latest = std::ranges::find_if(incidents, [](const Incident& incident) {
      return incident.kind == FindingKind::kStraggler && incident.finding_id != 0;
    });
    if (latest != incidents.end()) AddOtherRunsOf(jobs_[JobKey(latest->job)].entry);
  }

  std::vector<ServedJob> Take() {
    std::vector<ServedJob> jobs;
    jobs.reserve(jobs_.size());
    for (auto& [key, job] : jobs_) jobs.push_back(std::move(job));
    return jobs;
  }

 private:
  Store& store_;
  const std::string user_;
  std::map<std::string, ServedJob> jobs_;  // by key
};

}  // namespace

std::vector<ServedJob> JobsForOffenders(Store& store, const std::string& user) {
  std::vector<Incident> incidents = store.Incidents({.user = user, .most = kMostRows});
  std::erase_if(incidents, std::not_fn(BlamesGpus));
  std::set<std::string> uuids;
  for (const Incident& incident : incidents) {
    for (const RankIdentity& rank : incident.ranks) uuids.insert(rank.gpu.uuid);
  }
  uuids.erase("");
  if (uuids.empty()) return {};
  JobGatherer gatherer(store, user);
  gatherer.Add(incidents);
  gatherer.AddUses(store.GpuUses({.gpu_uuids = {uuids.begin(), uuids.end()}}));
  return gatherer.Take();
}

std::vector<ServedJob> JobsForGpu(Store& store, const std::string& uuid, const std::string& user) {
  if (uuid.empty()) return {};
  const auto incidents = store.Incidents({.user = user, .gpu_uuid = uuid, .most = kMostRows});
  JobGatherer gatherer(store, user);
  gatherer.Add(incidents);
  gatherer.AddUses(store.GpuUses({.gpu_uuids = {uuid}}));
  gatherer.AddOtherRunsOfLatestStraggler(incidents);
  return gatherer.Take();
}

std::vector<ServedJob> JobsForHost(Store& store, const std::string& host, const std::string& user) {
  const auto incidents = store.Incidents({.user = user, .hosts = {host}, .most = kMostRows});
  JobGatherer gatherer(store, user);
  gatherer.Add(incidents);
  gatherer.AddUses(store.GpuUses({.hosts = {host}}), {host});
  gatherer.AddOtherRunsOfLatestStraggler(incidents);
  return gatherer.Take();
}

std::vector<ServedJob> JobsToFollow(Store& store, const JobEntry& own, const Incident& incident) {
  JobGatherer gatherer(store, "");
  std::set<std::string> hosts;
  for (const RankIdentity& rank : incident.ranks) hosts.insert(rank.host);
  if (hosts.empty()) return {};
  gatherer.Add(store.Incidents({.hosts = {hosts.begin(), hosts.end()}, .most = kMostRows}));
  gatherer.Add(own);
  gatherer.AddOtherRunsOf(own);
  return gatherer.Take();
}

}  // namespace laggard
