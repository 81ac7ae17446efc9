#include "diagnosis/follow_the_node.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/text.h"
#include "diagnosis/job_facts.h"
#include "diagnosis/run_likeness.h"
#include "model/rank_names.h"
#include "model/reading_names.h"

namespace laggard {
namespace {

using enum Observation;

constexpr double kSlowerRatio = 1.1;

// The stragglers of one host in one run.
struct Suspect {
  size_t run = 0;
  std::string host;
  std::vector<RankIdentity> ranks;
  Cause node_cause = Cause::kUnknown;  // a fault of the node that the checks named

  std::string Label() const {
    return DescribeRanks(ranks) + (host.empty() || !ranks.front().rank ? "" : " on " + host);
  }
};

struct Sighting {
  Observation observation = kNone;
  size_t run = 0;
  const Suspect* counterpart = nullptr;  // the same slowness in that run
};

// The other causes come with the job.
bool IsNodesFault(Cause cause) {
  return cause != Cause::kUnknown && cause != Cause::kHostStall && cause != Cause::kWorkload;
}

std::vector<Suspect> SuspectsOf(std::span<const Run> runs) {
  std::vector<Suspect> suspects;
  for (size_t run = 0; run < runs.size(); ++run) {
    std::map<std::string, size_t> places;
    for (const Finding& finding : runs[run].job.findings) {
      if (finding.kind != FindingKind::kStraggler) continue;
      for (const RankIdentity& rank : finding.ranks) {
        const auto [place, is_new] = places.emplace(rank.host, suspects.size());
        if (is_new) suspects.push_back({run, rank.host});
        Suspect& suspect = suspects[place->second];
        if (std::ranges::count(suspect.ranks, rank) == 0) suspect.ranks.push_back(rank);
        if (IsNodesFault(finding.cause)) suspect.node_cause = finding.cause;
      }
    }
  }
  return suspects;
}

bool AnyPair(const Suspect& a, const Suspect& b, const auto& holds) {
  return std::ranges::find_first_of(a.ranks, b.ranks, holds) != a.ranks.end();
}

bool SameUuid(const RankIdentity& a, const RankIdentity& b) {
  return !a.gpu.uuid.empty() && a.gpu.uuid == b.gpu.uuid;
}
bool SameNumber(const RankIdentity& a, const RankIdentity& b) { return a.rank && a.rank == b.rank; }
bool SameHost(const Suspect& a, const Suspect& b) { return !a.host.empty() && a.host == b.host; }

class Follower {
 public:
  explicit Follower(std::span<const Run> runs) : runs_(runs), suspects_(SuspectsOf(runs)) {
    for (const Run& run : runs) host_counts_.push_back(HostsOf(run.job).size());
    for (const Suspect& suspect : suspects_) {
      for (const Suspect& other : suspects_) {
        if (other.run != suspect.run && OnSameHardware(suspect, other) <= kFollowsNode) {
          followed_.insert(&suspect);
        }
      }
    }
  }

  std::vector<FollowTest> Tests() const {
    std::vector<FollowTest> tests;
    std::set<const Suspect*> covered;
    for (const Suspect& suspect : suspects_) {
      if (covered.contains(&suspect)) continue;
      std::vector<Sighting> sightings;
      for (size_t run = 0; run < runs_.size(); ++run) {
        if (run != suspect.run) sightings.push_back(Observe(suspect, run));
      }
      for (const Sighting& sighting : sightings) covered.insert(sighting.counterpart);
      tests.push_back(Conclude(suspect, sightings));
    }
    return tests;
  }

 private:
  Observation OnSameHardware(const Suspect& suspect, const Suspect& other) const {
    const bool same_gpu = AnyPair(suspect, other, SameUuid);
    if (!same_gpu && !SameHost(suspect, other)) return kNone;
    const bool numbered = suspect.ranks.front().rank && other.ranks.front().rank;
    const bool other_rank = numbered && !AnyPair(suspect, other, SameNumber);
    if (!other_rank) return kSamePlace;
    if (same_gpu && (suspect.ranks.size() == 1 || !SameHost(suspect, other))) return kFollowsGpu;
    // In a job on one node, any straggler is on that node.
    const bool could_leave = host_counts_[suspect.run] > 1 || host_counts_[other.run] > 1;
    return same_gpu || could_leave ? kFollowsNode : kSamePlace;
  }

  // A straggler that is slow for reasons of its own is not this one in a new place.
  bool MayBeTheSame(const Suspect& suspect, const Suspect& other) const {
    const auto was_slow_too = [&](const Suspect& peer) {
      return peer.run == suspect.run && &peer != &suspect &&
             (SameHost(peer, other) || AnyPair(peer, other, SameNumber));
    };
    return other.node_cause == suspect.node_cause && !followed_.contains(&other) &&
           !followed_.contains(&suspect) &&
           (AnyPair(suspect, other, SameNumber) ||
            (other.node_cause == Cause::kUnknown && std::ranges::none_of(suspects_, was_slow_too)));
  }

  // Its GPUs where both runs name them, and else its host.
  bool TookPart(const Suspect& suspect, const JobReport& job) const {
    return std::ranges::any_of(job.ranks, [&](const RankReport& other) {
      return std::ranges::any_of(suspect.ranks, [&](const RankIdentity& rank) {
        const Gpu& gpu = other.identity.gpu;
        if (!rank.gpu.uuid.empty() && !gpu.uuid.empty()) return rank.gpu.uuid == gpu.uuid;
        return !rank.host.empty() && other.identity.host == rank.host &&
               (rank.gpu == Gpu{} || gpu == Gpu{} || IsSameGpu(rank.gpu, gpu));
      });
    });
  }

  Sighting Observe(const Suspect& suspect, size_t run) const {
    const JobReport& job = runs_[run].job;
    Sighting best{.run = run};
    for (const Suspect& other : suspects_) {
      const Observation seen = other.run == run ? OnSameHardware(suspect, other) : kNone;
      if (seen < best.observation) best = {seen, run, &other};
    }
    if (best.observation != kNone || !JudgesStragglers(job)) return best;

    const bool placed = !suspect.host.empty() && host_counts_[run] > 0;
    const bool alike = WhyUnalike(runs_[suspect.run].job, job).empty();
    for (const Suspect& other : suspects_) {
      if (other.run != run || !alike || !MayBeTheSame(suspect, other)) continue;
      const bool same_rank = AnyPair(suspect, other, SameNumber);
      const Observation seen = !placed     ? (same_rank ? kSamePlace : kNone)
                               : same_rank ? kStaysWithRank
                                           : kMovesToAnotherNode;
      if (seen < best.observation) best = {seen, run, &other};
    }
    if (best.observation != kNone) return best;
    if (TookPart(suspect, job)) return {kFineInAnotherRun, run};
    const bool whole = job.ranks.size() == GpuCount(job);
    return {placed && alike && whole && !IsSlower(job, suspect) ? kGoneWithoutNode : kNone, run};
  }

  // Then the slowness has not gone, though no rank stands out.
  bool IsSlower(const JobReport& job, const Suspect& suspect) const {
    const std::optional<StepTimes>& own = runs_[suspect.run].job.steps;
    return own && job.steps && job.steps->p50_s > own->p50_s * kSlowerRatio;
  }

  // "node07", or its GPU where the run has others of that node.
  std::string WhatWasLeftOut(const Suspect& suspect, size_t run) const {
    if (std::ranges::count(HostsOf(runs_[run].job), suspect.host) == 0) return suspect.host;
    return fmt::format("{} of {}", DescribeGpu(suspect.ranks.front().gpu), suspect.host);
  }

  std::string Describe(const Suspect& suspect, const Sighting& sighting) const {
    const size_t number = sighting.run + 1;
    if (const Suspect* other = sighting.counterpart) {
      return fmt::format("Run {} waits for {}{}.", number, other->Label(),
                         AnyPair(suspect, *other, SameUuid) ? ", on the same GPU" : "");
    }
    if (sighting.observation == kFineInAnotherRun) {
      return fmt::format("Run {} uses {} too, and does not wait for it.", number,
                         suspect.host.empty() ? "that GPU" : suspect.host);
    }
    if (sighting.observation == kGoneWithoutNode) {
      return fmt::format("Run {} is the same work without {}, and this slowness is gone.", number,
                         WhatWasLeftOut(suspect, sighting.run));
    }
    const JobReport& job = runs_[sighting.run].job;
    return fmt::format("Run {} tells nothing: {}.", number,
                       !JudgesStragglers(job) ? "it allows no verdict on stragglers"
                       : suspect.host.empty() || host_counts_[sighting.run] == 0
                           ? "the input names no hosts"
                       : job.ranks.size() < GpuCount(job) ? "some of its ranks left no record"
                       : IsSlower(job, suspect)           ? "it is slower still, on other GPUs"
                                                          : "it is other work on other GPUs");
  }

  FollowTest Conclude(const Suspect& suspect, const std::vector<Sighting>& sightings) const {
    FollowTest test{
        .run = static_cast<int32_t>(suspect.run + 1),
        .ranks = suspect.ranks,
        .evidence = {fmt::format("Run {} waits for {}.", suspect.run + 1, suspect.Label())}};
    for (const Sighting& sighting : sightings) {
      test.observation = std::min(test.observation, sighting.observation);
      test.evidence.push_back(Describe(suspect, sighting));
    }
    Explain(suspect, runs_[suspect.run].job.under_slurm, test);
    return test;
  }

  static void Explain(const Suspect& suspect, bool under_slurm, FollowTest& test) {
    const std::string node = suspect.host.empty() ? "its node" : suspect.host;
    const auto exclude = [&](std::string_view purpose) {
      if (!suspect.host.empty()) test.exclude = ExcludeArgument({suspect.host});
      test.advice.push_back(
          suspect.host.empty()
              ? fmt::format("{} without its node, and record it with `laggard run`.", purpose)
              : fmt::format("{} without {}{} `sbatch {} ...`", purpose, node,
                            under_slurm ? ":" : "; under Slurm:", ShellWord(test.exclude)));
    };
    const auto conclude = [&](FollowVerdict verdict, const std::string& summary) {
      test.verdict = verdict;
      test.summary = summary;
    };
    switch (test.observation) {
      case kFollowsGpu:
      case kFollowsNode:
      case kGoneWithoutNode:
        conclude(FollowVerdict::kHardware,
                 fmt::format("The slowness {}: it is hardware or the node's configuration.",
                             test.observation == kGoneWithoutNode ? "went away with " + node
                             : test.observation == kFollowsNode
                                 ? "follows " + node + " to another rank"
                                 : "follows a GPU of " + node + " to another rank"));
        exclude("Run");
        test.advice.push_back(fmt::format(
            "Run `laggard check` on {}, and pack a ticket with `laggard export --format bundle`.",
            node));
        break;
      case kStaysWithRank:
      case kMovesToAnotherNode:
        conclude(FollowVerdict::kStructural,
                 fmt::format("The slowness {}: it is structural.",
                             test.observation == kStaysWithRank
                                 ? "stays with " + DescribeRanks(suspect.ranks) + " on another node"
                                 : "moves to another node"));
        test.advice.emplace_back(
            "Do not drain anything: look for extra work on the late rank, such as logging or "
            "checkpoints, and for an uneven shard.");
        break;
      case kFineInAnotherRun:
        if (suspect.node_cause != Cause::kUnknown) {
          conclude(FollowVerdict::kCleared,
                   fmt::format("The fault on {} ({}) does not show in another run.", node,
                               Name(suspect.node_cause)));
          test.advice.emplace_back("If nothing was changed on it, expect the fault to come back.");
          break;
        }
        conclude(FollowVerdict::kJob,
                 fmt::format("In another job {} is fine: unless it was repaired in between, it is "
                             "what this job put there.",
                             node));
        test.advice.push_back(fmt::format(
            "Do not drain it: look at the data, the helper processes and the settings that run {} "
            "had there.",
            test.run));
        break;
      case kSamePlace:
      case kNone:
        conclude(FollowVerdict::kUndecided,
                 test.observation == kNone
                     ? "No other run tells the node from the rank."
                     : "The slowness is in the same place again, which does not tell the node from "
                       "the rank.");
        exclude("To decide it, run the same job");
        break;
    }
  }

  std::span<const Run> runs_;
  std::vector<Suspect> suspects_;
  std::vector<size_t> host_counts_;    // by run
  std::set<const Suspect*> followed_;  // their hardware is slow under another rank too
};

}  // namespace

std::vector<FollowTest> FollowTheNode(std::span<const Run> runs) { return Follower(runs).Tests(); }

}  // namespace laggard
