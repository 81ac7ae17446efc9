#include "diagnosis/gpu_history.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <tuple>

#include "base/text.h"

namespace laggard {
namespace {

constexpr double kSlowerRatio = 1.1;
constexpr size_t kMostFollowed = 8;  // incidents of one history

bool IsWithdrawn(const Incident& incident) { return incident.finding_id == 0; }

bool IsStraggler(const Incident& incident) {
  return incident.kind == FindingKind::kStraggler && !IsWithdrawn(incident);
}

int64_t BeganNs(const JobEntry& job) { return job.start_ns.value_or(job.updated_ns); }

std::vector<const ServedJob*> LatestFirst(std::span<const ServedJob> jobs) {
  std::vector<const ServedJob*> ordered;
  for (const ServedJob& job : jobs) ordered.push_back(&job);
  std::ranges::stable_sort(ordered, std::greater(),
                           [](const ServedJob* job) { return BeganNs(job->entry); });
  return ordered;
}

void Charge(GpuRecord& record, const Incident& incident, size_t ranks_on_it) {
  ++record.incidents;
  record.gpu_hours_lost +=
      incident.gpu_hours_lost.value_or(0) * ranks_on_it / incident.ranks.size();
  record.last_blamed_ns = std::max(record.last_blamed_ns, std::optional(incident.opened_ns));
  if (std::ranges::count(record.causes, incident.cause) == 0) {
    record.causes.push_back(incident.cause);
  }
}

std::map<std::string, GpuRecord> RecordsByUuid(std::span<const ServedJob> jobs) {
  std::map<std::string, GpuRecord> records;
  for (const ServedJob* job : LatestFirst(jobs)) {
    std::set<std::string> served;
    std::set<std::string> blamed;
    const auto note = [&](const RankIdentity& rank) {
      if (rank.gpu.uuid.empty() || !served.insert(rank.gpu.uuid).second) return;
      ++records.try_emplace(rank.gpu.uuid, GpuRecord{rank.gpu, rank.host})
            .first->second.jobs_served;
    };
    std::ranges::for_each(job->ranks, note);
    for (const Incident& incident : job->incidents) {
      std::ranges::for_each(incident.ranks, note);
      if (!BlamesGpus(incident)) continue;
      std::map<std::string, size_t> ranks_by_uuid;
      for (const RankIdentity& rank : incident.ranks) ++ranks_by_uuid[rank.gpu.uuid];
      ranks_by_uuid.erase("");
      for (const auto& [uuid, ranks] : ranks_by_uuid) {
        Charge(records[uuid], incident, ranks);
        if (blamed.insert(uuid).second) ++records[uuid].jobs_blamed;
      }
    }
  }
  return records;
}

// Of a GPU if `host` is empty, and else of that host.
HardwareHistory HistoryOf(const std::string& uuid, const std::string& host,
                          std::span<const ServedJob> jobs) {
  const auto is_there = [&](const RankIdentity& rank) {
    return host.empty() ? rank.gpu.uuid == uuid : rank.host == host;
  };
  const auto lists_it = [&](const std::vector<std::string>& hosts) {
    return !host.empty() && std::ranges::count(hosts, host) > 0;
  };
  HardwareHistory history;
  if (uuid.empty() && host.empty()) return history;
  std::set<std::string> uuids;
  for (const ServedJob* job : LatestFirst(jobs)) {
    bool took_part = lists_it(job->entry.hosts);
    const auto note = [&](const RankIdentity& rank) {
      if (!is_there(rank)) return;
      took_part = true;
      uuids.insert(rank.gpu.uuid);
    };
    std::ranges::for_each(job->ranks, note);
    for (const Incident& incident : job->incidents) {
      std::ranges::for_each(incident.ranks, note);
      if (!IsWithdrawn(incident) &&
          (lists_it(incident.hosts) || std::ranges::any_of(incident.ranks, is_there))) {
        history.incidents.push_back(incident);
      }
    }
    if (took_part) history.jobs.push_back(job->entry);
  }
  for (auto& [seen, record] : RecordsByUuid(jobs)) {
    if (uuids.contains(seen)) history.gpus.push_back(std::move(record));
  }
  std::ranges::stable_sort(history.incidents, std::greater(), &Incident::opened_ns);
  for (size_t i = 0; i < std::min(kMostFollowed, history.incidents.size()); ++i) {
    Incident here = history.incidents[i];
    std::erase_if(here.ranks, std::not_fn(is_there));
    history.evidence = FollowTheGpu(here, jobs);
    if (!history.evidence.empty()) break;
  }
  return history;
}

// One straggler, on a GPU whose UUID is known.
class GpuFollower {
 public:
  GpuFollower(const RankIdentity& suspect, const JobEntry& own) : suspect_(suspect), own_(own) {}

  void Consider(const ServedJob& job) {
    const std::string& id = job.entry.identity.id;
    bool on_this_gpu = false;
    bool stays = false;
    for (const Incident& incident : job.incidents) {
      if (!IsStraggler(incident)) continue;
      for (const RankIdentity& rank : incident.ranks) {
        const bool same_gpu = rank.gpu.uuid == suspect_.gpu.uuid;
        const bool numbered = rank.rank && suspect_.rank;
        if (same_gpu && BlamesGpus(incident)) {
          on_this_gpu = true;
          under_other_rank_ |= numbered && rank.rank != suspect_.rank;
        }
        // With a fault of its own, that GPU is late for another reason.
        const bool own_fault = BlamesGpus(incident) && incident.cause != Cause::kUnknown;
        stays |= numbered && rank.rank == suspect_.rank && !same_gpu && !rank.gpu.uuid.empty() &&
                 rank.host != suspect_.host && !own_fault;
      }
    }
    if (on_this_gpu) {
      ++slow_elsewhere_;
      if (job.entry.identity.user == own_.identity.user) slow_in_.push_back(id);
    } else if (IsSameWork(own_, job.entry)) {
      if (stays) stayed_in_.push_back(id);
      if (BeganNs(job.entry) > BeganNs(own_) && LeftItOut(job) && WasWell(job)) {
        well_in_.push_back(id);
      }
    }
  }

  void AddSentences(bool may_be_the_gpu, std::vector<std::string>& sentences) const {
    const std::string& uuid = suspect_.gpu.uuid;
    if (may_be_the_gpu && slow_elsewhere_ > 0) {
      sentences.push_back(fmt::format(
          "{} was also a straggler in {}{}{}.", uuid, Plural(slow_elsewhere_, "other job"),
          slow_in_.size() == slow_elsewhere_ ? " (" + FormatList(slow_in_) + ")" : "",
          under_other_rank_
              ? ", under another rank: the slowness follows the GPU or its node"
              : ", but not under another rank, so that rank's work is not ruled out"));
    }
    if (may_be_the_gpu && !well_in_.empty()) {
      sentences.push_back(
          fmt::format("Job {} ran again without {} (as {}) and showed no straggler: that points to "
                      "the GPU or its node.",
                      own_.identity.id, uuid, FormatList(well_in_)));
    }
    if (!stayed_in_.empty()) {
      sentences.push_back(
          fmt::format("Rank {} of job {} was also late on another node (in {}): the slowness stays "
                      "with the rank, which points to its work and not to {}.",
                      suspect_.rank.value_or(0), own_.identity.id, FormatList(stayed_in_), uuid));
    }
  }

 private:
  // Only a job all of whose GPUs are known can show that.
  bool LeftItOut(const ServedJob& job) const {
    return job.ranks.size() >= job.entry.ranks &&
           std::ranges::none_of(job.ranks, [&](const RankIdentity& rank) {
             return rank.gpu.uuid.empty() || rank.gpu.uuid == suspect_.gpu.uuid;
           });
  }

  // Its ranks were compared, none stood out, and they were not all slow.
  bool WasWell(const ServedJob& job) const {
    const JobEntry& entry = job.entry;
    const bool slower =
        entry.step_p50_s && own_.step_p50_s && *entry.step_p50_s > *own_.step_p50_s * kSlowerRatio;
    return entry.slowest_rank_ratio && entry.findings == 0 && !slower &&
           std::ranges::all_of(job.incidents, IsWithdrawn);
  }

  const RankIdentity& suspect_;
  const JobEntry& own_;
  size_t slow_elsewhere_ = 0;
  bool under_other_rank_ = false;
  std::vector<std::string> slow_in_;  // ids of jobs, as are the next two
  std::vector<std::string> well_in_;
  std::vector<std::string> stayed_in_;
};

}  // namespace

bool BlamesGpus(const Incident& incident) {
  if (IsWithdrawn(incident) || incident.kind == FindingKind::kImbalance) return false;
  switch (incident.cause) {
    case Cause::kUnknown:  // most hangs are the program's
      return incident.kind != FindingKind::kHang;
    case Cause::kThermal:
    case Cause::kPowerCap:
    case Cause::kPowerBrake:
    case Cause::kClockLocked:
    case Cause::kNvlink:
    case Cause::kPcie:
    case Cause::kMemoryErrors:
    case Cause::kXid:
      return true;
    default:
      return false;
  }
}

std::vector<GpuRecord> RepeatOffenders(std::span<const ServedJob> jobs, uint64_t least_jobs) {
  std::vector<GpuRecord> offenders;
  for (auto& [uuid, record] : RecordsByUuid(jobs)) {
    if (record.jobs_blamed >= std::max<uint64_t>(least_jobs, 1)) {
      offenders.push_back(std::move(record));
    }
  }
  std::ranges::stable_sort(offenders, std::greater(), [](const GpuRecord& record) {
    return std::tie(record.jobs_blamed, record.gpu_hours_lost);
  });
  return offenders;
}

HardwareHistory HistoryOfGpu(const std::string& uuid, std::span<const ServedJob> jobs) {
  return HistoryOf(uuid, "", jobs);
}

HardwareHistory HistoryOfHost(const std::string& host, std::span<const ServedJob> jobs) {
  return HistoryOf("", host, jobs);
}

bool IsSameWork(const JobEntry& a, const JobEntry& b) {
  const SlurmIdentity& x = a.identity.slurm;
  const SlurmIdentity& y = b.identity.slurm;
  if (a.ranks == 0 || a.ranks != b.ranks || a.identity.user != b.identity.user) return false;
  if (x.cluster != y.cluster || x.step != y.step) return false;
  if (!x.job.empty() && x.job == y.job) return true;
  // An array's tasks share a name and do different work.
  return !a.identity.name.empty() && a.identity.name == b.identity.name &&
         a.identity.array_id.empty() && b.identity.array_id.empty();
}

std::vector<std::string> FollowTheGpu(const Incident& incident, std::span<const ServedJob> jobs) {
  constexpr size_t kMostSentences = 6;
  const auto is_own = [key = JobKey(incident.job)](const ServedJob& job) {
    return JobKey(job.entry.identity) == key;
  };
  const auto own = std::ranges::find_if(jobs, is_own);
  std::vector<std::string> sentences;
  if (own == jobs.end() || !IsStraggler(incident)) return sentences;
  for (const RankIdentity& rank : incident.ranks) {
    if (rank.gpu.uuid.empty() || sentences.size() >= kMostSentences) continue;
    GpuFollower follower(rank, own->entry);
    for (const ServedJob& job : jobs) {
      if (&job != &*own) follower.Consider(job);
    }
    follower.AddSentences(BlamesGpus(incident), sentences);
  }
  return sentences;
}

}  // namespace laggard
