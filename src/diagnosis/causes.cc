#include "diagnosis/causes.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/cpu_list.h"
#include "base/text.h"
#include "diagnosis/delay_findings.h"
#include "diagnosis/nearest_ports.h"
#include "model/reading_names.h"

namespace laggard {
namespace {

using enum Cause;

// A symptom that was there while the job ran well must be this much worse now.
constexpr double kWorseRatio = 1.25;
// The part of a straggler's lateness that a measured wait must account for.
constexpr double kExplainedPart = 0.35;
constexpr double kStageClockLoss = 0.1;
constexpr size_t kMostHostsDescribed = 3;

bool IsOneOf(Cause cause, std::initializer_list<Cause> causes) {
  return std::ranges::find(causes, cause) != causes.end();
}

bool CanMakeLate(const Symptom& symptom, LateSide side) {
  if (IsOneOf(symptom.cause, {kAffinity, kHostLoad, kCpuQuota, kHostStall}))
    return side != LateSide::kGpu;
  // Copies to the GPU hold up both sides.
  if (symptom.cause == kPcie) return symptom.device.kind == DeviceKind::kGpu;
  if (IsOneOf(symptom.cause, {kNic, kTcpFallback, kGpuDirectOff}))
    return side == LateSide::kUnknown;
  return side != LateSide::kCpu;
}

bool CanSlow(const Symptom& symptom, const SlowOperation& slow) {
  if (IsOneOf(symptom.cause, {kNic, kTcpFallback, kGpuDirectOff, kCpuQuota}))
    return slow.inter_node != false;
  return IsOneOf(symptom.cause, {kNvlink, kPcie});
}

bool IsOnGpu(const Symptom& symptom) {
  return symptom.device.kind == DeviceKind::kGpu || symptom.device.kind == DeviceKind::kNvlink;
}

// Where the input does not say which GPU a rank has, it may have any of its host's.
bool Touches(const Symptom& symptom, const RankIdentity& rank, const HostSurvey& host) {
  if (symptom.device.kind == DeviceKind::kRank) return symptom.device.pid == rank.pid;
  const Gpu gpu = host.patient.GpuOf(rank);
  if (!IsOnGpu(symptom) || gpu == Gpu{}) return true;
  // The summary knows more of a GPU's names than a symptom on its link, or the rank, may.
  const DeviceSummary* own = host.patient.now->Find({.kind = DeviceKind::kGpu, .gpu = gpu});
  return IsSameGpu(symptom.device.gpu, own != nullptr ? own->device.gpu : gpu);
}

class CauseSearch {
 public:
  CauseSearch(const JobReport& job, const JobFacts& facts, const std::vector<HostSurvey>& during,
              const std::vector<HostSurvey>& before, Finding& finding)
      : job_(job), facts_(facts), during_(during), before_(before), finding_(finding) {}

  std::vector<Blame> Run() {
    if (finding_.kind == FindingKind::kHang) return ExplainHang();
    if (finding_.slow_operation) return ExplainSlowTransfers();
    if (finding_.pattern != Pattern::kRotating) return ExplainLateRanks();
    AdviseBinding();
    return {};
  }

 private:
  std::vector<const RankIdentity*> SuspectsOn(const HostSurvey& host) const {
    std::vector<const RankIdentity*> suspects;
    for (const RankIdentity& rank : finding_.ranks) {
      if (rank.host == host.patient.host) suspects.push_back(&rank);
    }
    return suspects;
  }

  bool TouchesSuspect(const Symptom& symptom, const HostSurvey& host) const {
    return std::ranges::any_of(
        SuspectsOn(host), [&](const RankIdentity* rank) { return Touches(symptom, *rank, host); });
  }

  bool WasThereBefore(const Symptom& symptom, const HostSurvey& host) const {
    return !before_.empty() &&
           std::ranges::any_of(before_[&host - during_.data()].symptoms, [&](const Symptom& old) {
             return old.headline == symptom.headline && IsSameDevice(old.device, symptom.device) &&
                    symptom.severity <= kWorseRatio * old.severity;
           });
  }

  // Those that do the suspects' work and are not late themselves; without any, all that are not.
  std::set<std::pair<std::string, std::optional<int64_t>>> Peers() const {
    std::set<std::optional<int32_t>> roles;
    std::vector<const RankReport*> others;
    for (const RankReport& rank : job_.ranks) {
      const auto names_it = [&](const Finding& finding) {
        return std::ranges::count(finding.ranks, rank.identity) > 0;
      };
      if (names_it(finding_)) {
        roles.insert(rank.role);
      } else if (std::ranges::none_of(job_.findings, [&](const Finding& other) {
                   return other.kind == FindingKind::kStraggler && names_it(other);
                 })) {
        others.push_back(&rank);
      }
    }
    const auto in_role = [&](const RankReport* rank) { return roles.contains(rank->role); };
    const bool by_role = std::ranges::any_of(others, in_role);
    std::set<std::pair<std::string, std::optional<int64_t>>> peers;
    for (const RankReport* rank : others) {
      if (!by_role || in_role(rank)) peers.emplace(rank->identity.host, rank->identity.pid);
    }
    return peers;
  }

  // What ranks that keep pace have too cannot be why one falls behind.
  bool PeersShare(const Symptom& symptom, const HostSurvey& own_host) {
    if (!peers_) peers_ = Peers();
    size_t seen = 0;
    size_t sharing = 0;
    for (const HostSurvey& host : during_) {
      for (const RankIdentity& rank : host.patient.ranks) {
        if (!host.was_read() || !peers_->contains({rank.host, rank.pid}) ||
            std::ranges::count(finding_.ranks, rank) > 0 ||
            (&host == &own_host && IsOnGpu(symptom) && host.patient.GpuOf(rank) == Gpu{}))
          continue;
        ++seen;
        sharing += std::ranges::any_of(host.symptoms, [&](const Symptom& other) {
          return other.headline == symptom.headline && other.severity >= symptom.severity / 2 &&
                 Touches(other, rank, host);
        });
      }
    }
    return seen > 0 && sharing * 2 >= seen;
  }

  // For each host, the first group of its symptoms that `accepts` lets through; then, of those, the
  // hosts with the cause that comes first in the order of the checks.
  template <typename Accepts>
  std::vector<Blame> Choose(Accepts accepts) {
    std::vector<Blame> blames;
    for (const HostSurvey& host : during_) {
      std::vector<const Symptom*> accepted;
      for (const Symptom& symptom : host.symptoms) {
        if (accepts(symptom, host)) accepted.push_back(&symptom);
      }
      // A mere hint gives way to anything surer.
      std::ranges::stable_partition(
          accepted, [](const Symptom* symptom) { return symptom->gravity != Gravity::kHint; });
      if (!accepted.empty()) blames.push_back({&host, GroupSymptoms(accepted).front()});
    }
    std::ranges::stable_sort(blames, {}, [](const Blame& blame) {
      const Symptom& worst = *blame.symptoms.front();
      return std::tuple(worst.gravity == Gravity::kHint, worst.check, -worst.severity);
    });
    if (blames.empty()) return {};
    const Cause cause = blames.front().symptoms.front()->cause;
    std::erase_if(blames,
                  [&](const Blame& blame) { return blame.symptoms.front()->cause != cause; });
    return blames;
  }

  void State(const std::vector<Blame>& blames, bool keep_advice) {
    const Cause cause = blames.front().symptoms.front()->cause;
    if (cause != kUnknown) finding_.cause = cause;
    std::vector<std::string> evidence;
    for (size_t i = 0; i < std::min(blames.size(), kMostHostsDescribed); ++i)
      evidence.push_back(StatementWithEvidence(blames[i].symptoms, blames[i].host->patient));
    if (blames.size() > kMostHostsDescribed) {
      evidence.push_back(fmt::format("The same holds on {}.",
                                     Plural(blames.size() - kMostHostsDescribed, "more host")));
    }
    finding_.evidence.insert(finding_.evidence.begin(), evidence.begin(), evidence.end());
    if (!keep_advice) finding_.advice.clear();
    const std::vector<std::string> advice = AdviceOn(blames.front().symptoms);
    finding_.advice.insert(finding_.advice.begin(), advice.begin(), advice.end());
  }

  size_t SuspectsTouched(const std::vector<Blame>& blames) const {
    size_t touched = 0;
    for (const Blame& blame : blames) {
      touched += std::ranges::count_if(SuspectsOn(*blame.host), [&](const RankIdentity* rank) {
        return std::ranges::any_of(blame.symptoms, [&](const Symptom* symptom) {
          return Touches(*symptom, *rank, *blame.host);
        });
      });
    }
    return touched;
  }

  std::vector<Blame> ExplainLateRanks() {
    const bool stage = finding_.pattern == Pattern::kStage;
    const double needed_share =
        std::max(1e-9, kExplainedPart * finding_.peer_wait_share.value_or(0));
    std::vector<Blame> blames = Choose([&](const Symptom& symptom, const HostSurvey& host) {
      if (stage && (symptom.check != CheckName::kClocks || symptom.gravity == Gravity::kHint ||
                    symptom.severity < kStageClockLoss))
        return false;
      return CanMakeLate(symptom, finding_.late_side) && TouchesSuspect(symptom, host) &&
             symptom.explains_share.value_or(1) >= needed_share && !WasThereBefore(symptom, host) &&
             !PeersShare(symptom, host);
    });
    if (blames.empty() || SuspectsTouched(blames) * 2 < finding_.ranks.size()) return {};
    if (stage) {
      // Times alone cannot tell a heavy stage from slow GPUs under it; their clocks can.
      finding_.kind = FindingKind::kStraggler;
      finding_.pattern = Pattern::kSteady;
      finding_.cause = kUnknown;
      ExplainDelay(facts_, finding_);
    }
    State(blames, false);
    const Blame& first = blames.front();
    if (IsOnGpu(*first.symptoms.front()) &&
        first.host->patient.GpuOf(finding_.ranks.front()) == Gpu{} &&
        first.symptoms.size() < first.host->patient.ranks.size())
      finding_.evidence.emplace_back(
          "The input does not say which of the host's GPUs the rank has.");
    facts_.AdviseFollowingTheNode(finding_);
    return blames;
  }

  std::vector<Blame> ExplainSlowTransfers() {
    SlowOperation& slow = *finding_.slow_operation;
    const auto is_suspect = [&](const HostSurvey& host) {
      return std::ranges::count(slow.suspect_hosts, host.patient.host) > 0;
    };
    const auto others_share = [&](const Symptom& symptom, const HostSurvey& own_host) {
      size_t seen = 0;
      size_t sharing = 0;
      for (const HostSurvey& host : during_) {
        if (&host == &own_host || is_suspect(host) || !host.was_read()) continue;
        ++seen;
        sharing += std::ranges::count(host.symptoms, symptom.headline, &Symptom::headline) > 0;
      }
      return sharing * 2 > seen;
    };
    std::vector<Blame> blames = Choose([&](const Symptom& symptom, const HostSurvey& host) {
      if (!CanSlow(symptom, slow) || WasThereBefore(symptom, host) ||
          (!slow.suspect_hosts.empty() && !is_suspect(host)))
        return false;
      // What came with a drop on all hosts at once explains it, though none differs.
      return (slow.suspect_hosts.empty() && !before_.empty()) || !others_share(symptom, host);
    });
    DescribeNearestPorts(during_, finding_);
    if (blames.empty()) return {};
    State(blames, false);
    if (slow.suspect_hosts.empty() && blames.size() < during_.size()) {
      for (const Blame& blame : blames) slow.suspect_hosts.push_back(blame.host->patient.host);
      std::ranges::sort(slow.suspect_hosts);
    }
    facts_.AdviseFollowingTheNode(finding_);
    return blames;
  }

  std::vector<Blame> ExplainHang() {
    if (finding_.pattern == Pattern::kMismatch) return {};
    const bool dead = finding_.pattern == Pattern::kDead;
    const bool stalled = finding_.pattern == Pattern::kStalled;
    std::vector<Blame> blames = Choose([&](const Symptom& symptom, const HostSurvey& host) {
      if (!symptom.can_hang || !(stalled || TouchesSuspect(symptom, host))) return false;
      if (symptom.cause == kHostLoad) return dead;
      if (symptom.cause == kHostStall) return !dead && !stalled;
      return symptom.gravity == Gravity::kFault && finding_.pattern != Pattern::kBusy;
    });
    if (!blames.empty()) State(blames, true);
    return blames;
  }

  // Unbound ranks are no fault, but they are worth an experiment when the late one keeps changing.
  void AdviseBinding() {
    const auto roams = [&](const HostSurvey& host) {
      const std::vector<const DeviceSummary*> ranks = host.patient.now->OfKind(DeviceKind::kRank);
      return host.patient.now->host().Last(Metric::kNumaNodeCount) > 1 && ranks.size() > 1 &&
             std::ranges::all_of(ranks, [&](const DeviceSummary* rank) {
               return CpuList(rank->Text(Property::kAllowedCpus)).size() ==
                      host.patient.now->host().Last(Metric::kCpuCount);
             });
    };
    if (std::ranges::any_of(during_, roams)) {
      finding_.advice.emplace_back(
          "The ranks are free to move between NUMA nodes. Binding each to its GPU's may help or "
          "harm: try it, and `laggard compare` the runs.");
    }
  }

  const JobReport& job_;
  const JobFacts& facts_;
  const std::vector<HostSurvey>& during_;
  const std::vector<HostSurvey>& before_;
  Finding& finding_;
  std::optional<std::set<std::pair<std::string, std::optional<int64_t>>>> peers_;
};

}  // namespace

std::vector<Blame> NameCause(const JobReport& job, const JobFacts& facts,
                             const std::vector<HostSurvey>& during,
                             const std::vector<HostSurvey>& before, Finding& finding) {
  return CauseSearch(job, facts, during, before, finding).Run();
}

}  // namespace laggard
