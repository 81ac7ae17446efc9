#include "diagnosis/profile_findings.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <map>

#include "base/text.h"
#include "base/time.h"
#include "diagnosis/profile_hang.h"
#include "diagnosis/profile_index.h"
#include "diagnosis/profile_wording.h"

namespace laggard {
namespace {

constexpr size_t kMostNodes = 200'000;
constexpr size_t kMostLateRanks = 8;
constexpr size_t kMostPeers = 8;
constexpr size_t kMostPeersTried = 64;  // few ranks have bursts
constexpr double kFairPart = 0.25;      // of the time that the job loses
constexpr double kLeastShare = 0.01;

constexpr auto kActivities = std::to_array({Activity::kGarbageCollection, Activity::kDataLoader,
                                            Activity::kCheckpoint, Activity::kCompilation});
constexpr auto kComparedKinds =
    std::to_array({ProfileKind::kCpu, ProfileKind::kCpuBurst, ProfileKind::kCuda});

double LostShare(const Finding& finding) {
  return finding.peer_wait_share.value_or(1 - 1 / finding.speedup_if_fixed.value_or(1));
}

double LeastExcess(double lost_share) { return std::max(kLeastShare, kFairPart * lost_share); }

// The CPU of a rank whose GPU is late blocks in whichever call fills the queue, through no fault
// of that call.
bool MayBeLateOnCpu(const Finding& finding) {
  if (finding.late_side != LateSide::kUnknown) return finding.late_side == LateSide::kCpu;
  constexpr std::array kHostCauses = {Cause::kUnknown,  Cause::kHostStall, Cause::kWorkload,
                                      Cause::kAffinity, Cause::kHostLoad,  Cause::kCpuQuota};
  return std::ranges::count(kHostCauses, finding.cause) > 0;
}

// A bounded number of ranks' profiles of each kind, for one period.
class Sample {
 public:
  // Reads `ranks` in turn, until it has enough of each kind that is `wanted`.
  Sample(ProfileIndex& index, const std::vector<size_t>& ranks, const Period& period,
         const std::set<ProfileKind>& wanted, StackTree& tree) {
    for (size_t i = 0; i < std::min(ranks.size(), kMostPeersTried); ++i) {
      const auto lacking = [&](ProfileKind kind) {
        return i < kMostPeers || by_kind_[kind].empty();
      };
      if (std::ranges::none_of(wanted, lacking)) break;
      if (i >= kMostPeers && index.sources(ranks[i]).front()->costly()) break;  // no bursts there
      const RankProfile profile = index.Read(ranks[i], period, tree);
      for (const ProfileKind kind : wanted) {
        if (profile[kind].empty() || !lacking(kind)) continue;
        by_kind_[kind].push_back(&kept_.emplace_back(profile[kind]));
        ranks_[kind].push_back(ranks[i]);
      }
    }
  }

  const std::vector<const StackTimes*>& operator[](ProfileKind kind) { return by_kind_[kind]; }
  const std::vector<size_t>& ranks(ProfileKind kind) { return ranks_[kind]; }

 private:
  std::deque<StackTimes> kept_;
  std::map<ProfileKind, std::vector<const StackTimes*>> by_kind_;
  std::map<ProfileKind, std::vector<size_t>> ranks_;
};

// Python samples count the collector's time under its caller. Where a burst could not see that
// caller, the two are the same time if the job does not lose enough for both.
bool IsSameTime(const CpuExcess& function, const CpuExcess& collector, double lost_share) {
  return function.main_thread && function.activity == Activity::kNone &&
         collector.excess() > function.excess() / 2 &&
         function.excess() + collector.excess() > (1 + kFairPart) * lost_share;
}

std::vector<CpuExcess> CompareCpu(const CpuComparison& comparison, const RankProfile& late,
                                  Sample& peers, double lost_share) {
  // Bursts are short and disturb the rank, so they name the function only where nothing else does.
  // They alone see native frames, and so the collector.
  const StackTimes& steady = late[ProfileKind::kCpu];
  const StackTimes& burst = late[ProfileKind::kCpuBurst];
  const double least_excess = LeastExcess(lost_share);
  std::vector<CpuExcess> found =
      comparison.Functions(steady, peers[ProfileKind::kCpu], least_excess);
  if (found.empty()) {
    found = comparison.Functions(burst, peers[ProfileKind::kCpuBurst], least_excess);
    // Below Python, native frames are the plumbing that many of the job's functions share.
    std::erase_if(found, [&](const CpuExcess& excess) {
      return !steady.empty() && excess.main_thread && excess.function.kind == FrameKind::kNative;
    });
  }
  for (CpuExcess& excess : found) {
    if (burst.empty() || !excess.main_thread) continue;
    const Activity seen = comparison.ActivityIn(excess, burst).value_or(Activity::kNone);
    if (seen != Activity::kNone) excess.activity = seen;
  }
  // An activity may be spread over many callers, or be only a part of one.
  for (const Activity activity : kActivities) {
    for (const ProfileKind kind : {ProfileKind::kCpu, ProfileKind::kCpuBurst}) {
      if (std::ranges::count(found, activity, &CpuExcess::activity) > 0) break;
      auto excess = comparison.InActivity(activity, late[kind], peers[kind], least_excess);
      if (!excess) continue;
      if (activity == Activity::kGarbageCollection && !found.empty() &&
          IsSameTime(found.front(), *excess, lost_share) &&
          !comparison.ActivityIn(found.front(), late[kind])) {
        found.front().activity = activity;
        break;
      }
      const bool leads = found.empty() || excess->excess() > found.front().excess() / 2;
      found.insert(leads ? found.begin() : found.end(), std::move(*excess));
    }
  }
  return found;
}

// What several late ranks have in common is said once, with the first one's figures.
template <typename Excess>
class Verdicts {
 public:
  void Add(std::string key, Excess excess, const RankIdentity& rank) {
    const auto [place, added] = places_.try_emplace(std::move(key), all_.size());
    if (added) all_.emplace_back(std::move(excess), std::vector<RankIdentity>());
    std::vector<RankIdentity>& ranks = all_[place->second].second;
    if (ranks.empty() || ranks.back() != rank) ranks.push_back(rank);
  }

  const auto& all() const { return all_; }

 private:
  std::map<std::string, size_t> places_;
  std::vector<std::pair<Excess, std::vector<RankIdentity>>> all_;
};

class Explainer {
 public:
  Explainer(ProfileIndex& index, Finding& finding, bool names_job, bool names_finding)
      : index_(index),
        finding_(finding),
        period_(PeriodOf(finding)),
        names_job_(names_job),
        names_finding_(names_finding),
        subjects_(index.Subjects(finding)) {
    std::erase_if(subjects_, [&](size_t rank) { return index.sources(rank).empty(); });
  }

  void Run() {
    if (subjects_.empty()) return;
    if (finding_.kind == FindingKind::kHang) {
      if (const std::optional<size_t> rank = ExplainHang(index_, finding_))
        AddCommand(*rank, ProfileKind::kHang, !index_.Peers(*rank).empty());
    } else if (finding_.kind == FindingKind::kStraggler) {
      ExplainStraggler();
    } else if (finding_.pattern == Pattern::kRotating) {
      ExplainRotation();
    } else {
      StackTree tree(StackTree::Lines::kMerged, kMostNodes);
      const RankProfile profile = index_.Read(subjects_.front(), period_, tree);
      for (const ProfileKind kind : KindsIn(profile)) AddCommand(subjects_.front(), kind, false);
    }
    std::ranges::stable_sort(finding_.functions, std::greater(), &FunctionExcess::excess_share);
  }

 private:
  static std::set<ProfileKind> KindsIn(const RankProfile& profile) {
    std::set<ProfileKind> kinds;
    for (const ProfileKind kind : kComparedKinds) {
      if (!profile[kind].empty()) kinds.insert(kind);
    }
    return kinds;
  }

  void AddCommand(size_t rank, ProfileKind kind, bool has_peers) {
    const std::optional<int32_t> number = index_.identity(rank).rank;
    if (!commands_.insert(kind).second || (!number && rank != subjects_.front())) return;
    std::string command = "laggard flame PATH";
    if (names_job_ && index_.job().id) command += " --job " + ShellWord(*index_.job().id);
    if (names_finding_) {
      command += fmt::format(" --finding {}", finding_.id);
    } else {
      if (finding_.start_ns) command += fmt::format(" --from {:.3f}", ToSeconds(period_.from_ns));
      if (finding_.end_ns) command += fmt::format(" --to {:.3f}", ToSeconds(period_.to_ns));
    }
    if (number) command += fmt::format(" --rank {}", *number);
    if (kind == ProfileKind::kCuda) command += " --cuda";
    if (kind == ProfileKind::kCpuBurst) command += " --native";
    finding_.flamegraphs.push_back(command + (has_peers ? " --vs peers" : ""));
  }

  std::vector<size_t> WithoutStragglers(std::vector<size_t> ranks) const {
    std::set<size_t> late;
    for (const Finding& other : index_.job().findings) {
      if (other.kind != FindingKind::kStraggler || other.start_ns > period_.to_ns ||
          other.end_ns.value_or(period_.to_ns) < period_.from_ns) {
        continue;
      }
      for (const size_t origin : index_.Find(other.ranks)) late.insert(origin);
    }
    std::erase_if(ranks, [&](size_t rank) { return late.contains(rank); });
    return ranks;
  }

  void ExplainStraggler() {
    std::map<std::optional<int32_t>, std::vector<size_t>> by_role;
    for (size_t i = 0; i < std::min(subjects_.size(), kMostLateRanks); ++i)
      by_role[index_.job().ranks[subjects_[i]].role].push_back(subjects_[i]);
    for (const auto& [role, ranks] : by_role) CompareWithPeers(ranks);
    for (const auto& [excess, ranks] : on_gpu_.all()) DescribeGpuExcess(excess, ranks, finding_);
    for (const auto& [excess, ranks] : on_cpu_.all()) DescribeCpuExcess(excess, ranks, finding_);
  }

  void CompareWithPeers(const std::vector<size_t>& ranks) {
    StackTree tree(StackTree::Lines::kApart, kMostNodes);
    std::vector<RankProfile> late;
    std::set<ProfileKind> kinds;
    for (const size_t rank : ranks)
      kinds.merge(KindsIn(late.emplace_back(index_.Read(rank, period_, tree))));
    Sample peers(index_, WithoutStragglers(index_.Peers(ranks.front())), period_, kinds, tree);
    const CpuComparison comparison(tree);
    const double least_excess = LeastExcess(LostShare(finding_));
    for (size_t i = 0; i < ranks.size(); ++i) {
      const RankIdentity& who = index_.identity(ranks[i]);
      for (const ProfileKind kind : KindsIn(late[i]))
        AddCommand(ranks[i], kind, !peers[kind].empty());
      const std::optional<GpuExcess> gpu =
          CompareKernels(tree, late[i][ProfileKind::kCuda], peers[ProfileKind::kCuda], least_excess,
                         finding_.step_s.value_or(0) * kSecondNs);
      if (gpu) on_gpu_.Add(std::to_string(static_cast<int>(gpu->shape)), *gpu, who);
      if (gpu ? finding_.late_side != LateSide::kCpu : !MayBeLateOnCpu(finding_)) continue;
      for (const CpuExcess& cpu : CompareCpu(comparison, late[i], peers, LostShare(finding_)))
        on_cpu_.Add(cpu.function.name + '\n' + cpu.function.file, cpu, who);
    }
  }

  void ExplainRotation() {
    StackTree tree(StackTree::Lines::kMerged, kMostNodes);
    Sample ranks(index_, WithoutStragglers(subjects_), period_,
                 {kComparedKinds.begin(), kComparedKinds.end()}, tree);
    for (const ProfileKind kind : kComparedKinds) {
      if (!ranks[kind].empty()) AddCommand(ranks.ranks(kind).front(), kind, false);
    }
    // Ranks that take turns each lose a part of what the job does. In a large job their turns
    // overlap.
    const double turns = std::min(subjects_.size(), kMostPeers);
    const double least_share = std::max(kLeastShare, 2 * kFairPart * LostShare(finding_) / turns);
    const CpuComparison comparison(tree);
    for (const Activity activity : kActivities) {
      for (const ProfileKind kind : {ProfileKind::kCpu, ProfileKind::kCpuBurst}) {
        const std::optional<CpuExcess> shared = comparison.Shared(activity, ranks[kind]);
        if (!shared || shared->share < least_share) continue;
        DescribeSharedActivity(*shared, shared->share * turns >= LostShare(finding_), finding_);
        break;
      }
    }
  }

  ProfileIndex& index_;
  Finding& finding_;
  const Period period_;
  const bool names_job_;
  const bool names_finding_;
  std::vector<size_t> subjects_;  // that have profiles
  std::set<ProfileKind> commands_;
  Verdicts<CpuExcess> on_cpu_;
  Verdicts<GpuExcess> on_gpu_;
};

}  // namespace

void ExplainWithProfiles(JobReport& job, std::span<const std::unique_ptr<ProfileSource>> profiles,
                         bool usual_numbers) {
  if (profiles.empty()) return;
  ProfileIndex index(job, profiles);
  std::set<const ProfileSource*> own;
  for (size_t rank = 0; rank < job.ranks.size(); ++rank)
    own.insert(index.sources(rank).begin(), index.sources(rank).end());
  for (Finding& finding : job.findings)
    Explainer(index, finding, /*names_job=*/own.size() < profiles.size(), usual_numbers).Run();
  for (const std::string& note : index.AllNotes()) {
    if (std::ranges::count(job.blind_spots, note) == 0) job.blind_spots.push_back(note);
  }
}

}  // namespace laggard
