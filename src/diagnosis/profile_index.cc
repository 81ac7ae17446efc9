#include "diagnosis/profile_index.h"

#include <algorithm>
#include <map>

#include "base/time.h"
#include "diagnosis/scope.h"

namespace laggard {
namespace {

constexpr int64_t kBurstGraceNs = 10 * kSecondNs;
// A hang ends at its last sign of life, and its stacks may be taken after that.
constexpr int64_t kHangGraceNs = 10 * kSecondNs;

bool HasJobId(const Process& process) {
  return !process.job_id.empty() || !process.slurm.job.empty();
}

// A job with no id of its own is named after a communicator, which a profile does not know.
bool MayBelongTo(const Process& process, const JobReport& job) {
  const SlurmIdentity& slurm = process.slurm;
  if (slurm.job.empty()) return process.job_id.empty() || process.job_id == job.id;
  return job.id &&
         JobInScope({.job = slurm.job + (slurm.step.empty() ? "" : "." + slurm.step)}, *job.id);
}

}  // namespace

ProfileIndex::ProfileIndex(const JobReport& job,
                           std::span<const std::unique_ptr<ProfileSource>> profiles)
    : job_(job), sources_(job.ranks.size()) {
  std::multimap<std::pair<std::string, int64_t>, size_t> by_pid;
  std::map<std::optional<int32_t>, size_t> by_number;
  for (size_t rank = 0; rank < job.ranks.size(); ++rank) {
    const RankIdentity& who = identity(rank);
    if (who.pid) by_pid.emplace(std::pair(who.host, *who.pid), rank);
    if (who.rank || job.ranks.size() == 1) by_number.emplace(who.rank, rank);
  }
  for (const std::unique_ptr<ProfileSource>& source : profiles) {
    const Process& process = source->process();
    if (!MayBelongTo(process, job)) continue;
    const auto [first, last] = by_pid.equal_range({process.host, process.pid.value_or(-1)});
    const auto numbered = by_number.find(process.global_rank);
    if (first != last && (!process.host.empty() || numbered == by_number.end())) {
      // A process with several GPUs is several ranks.
      for (auto at = first; at != last; ++at) sources_[at->second].push_back(source.get());
    } else if (numbered != by_number.end() && HasJobId(process)) {
      const std::optional<int64_t> pid = identity(numbered->second).pid;
      if (!pid || !process.pid || pid == process.pid)
        sources_[numbered->second].push_back(source.get());
    }
  }
}

bool ProfileIndex::empty() const {
  return std::ranges::all_of(sources_, [](const auto& sources) { return sources.empty(); });
}

std::vector<size_t> ProfileIndex::Find(const std::vector<RankIdentity>& identities) const {
  std::set<std::tuple<std::optional<int32_t>, std::string, std::optional<int64_t>>> wanted;
  for (const RankIdentity& who : identities) wanted.emplace(who.rank, who.host, who.pid);
  std::vector<size_t> ranks;
  for (size_t rank = 0; rank < job_.ranks.size(); ++rank) {
    const RankIdentity& who = identity(rank);
    if (wanted.contains({who.rank, who.host, who.pid})) ranks.push_back(rank);
  }
  return ranks;
}

std::vector<size_t> ProfileIndex::Subjects(const Finding& finding) const {
  if (!finding.ranks.empty()) return Find(finding.ranks);
  std::vector<std::string> hosts;
  if (finding.node) hosts = {finding.node->host};
  if (finding.slow_operation) {
    if (!finding.slow_operation->suspect_ranks.empty())
      return Find(finding.slow_operation->suspect_ranks);
    hosts = finding.slow_operation->suspect_hosts;
  }
  if (hosts.empty() && !finding.victims.empty()) return Find(finding.victims);
  std::vector<size_t> ranks;
  for (size_t rank = 0; rank < job_.ranks.size(); ++rank) {
    if (hosts.empty() || std::ranges::count(hosts, identity(rank).host) > 0) ranks.push_back(rank);
  }
  return ranks;
}

std::vector<size_t> ProfileIndex::Peers(size_t rank) const {
  std::vector<size_t> peers;
  for (size_t peer = 0; peer < job_.ranks.size(); ++peer) {
    if (job_.ranks[peer].role == job_.ranks[rank].role && !sources_[peer].empty() &&
        sources_[peer] != sources_[rank]) {
      peers.push_back(peer);
    }
  }
  std::ranges::stable_sort(peers, {}, [&](size_t peer) {
    return std::pair(identity(peer).host != identity(rank).host,
                     std::max(peer, rank) - std::min(peer, rank));
  });
  return peers;
}

RankProfile ProfileIndex::Read(size_t rank, const Period& period, StackTree& tree) {
  RankProfile profile;
  for (ProfileSource* source : sources_[rank]) {
    profile.Read(*source, period.Shifted(job_.ranks[rank].clock_ahead_ns), tree, notes_);
    read_.insert(source);
  }
  return profile;
}

std::set<std::string> ProfileIndex::AllNotes() {
  for (const std::vector<ProfileSource*>& sources : sources_) {
    for (ProfileSource* source : sources) {
      if (source->costly() || !read_.insert(source).second) continue;
      source->Rewind();
      for (Profile profile; source->Next(profile);) KeepNotes(profile, notes_);
      source->Rewind();
    }
  }
  return notes_;
}

void AddRanksWithoutOperations(std::span<const std::unique_ptr<ProfileSource>> profiles,
                               JobReport& job) {
  std::set<std::optional<int32_t>> numbers;
  for (const RankReport& rank : job.ranks) numbers.insert(rank.identity.rank);
  for (const std::unique_ptr<ProfileSource>& source : profiles) {
    const Process& process = source->process();
    if (HasJobId(process) && MayBelongTo(process, job) &&
        (process.global_rank || job.ranks.empty()) && numbers.insert(process.global_rank).second) {
      job.ranks.push_back({.identity = {process.global_rank, process.host, process.pid}});
    }
  }
}

Period PeriodOf(const Finding& finding) {
  Period period{.burst_grace_ns = kBurstGraceNs};
  if (finding.start_ns) period.from_ns = *finding.start_ns;
  if (finding.end_ns) period.to_ns = *finding.end_ns;
  if (finding.kind == FindingKind::kHang) period.to_ns += kHangGraceNs;
  return period;
}

}  // namespace laggard
