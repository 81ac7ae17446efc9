#include "analysis/profile_excess.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "analysis/statistics.h"
#include "model/profile_names.h"

namespace laggard {
namespace {

constexpr size_t kMostFunctions = 3;
// A likelihood-ratio statistic that chance exceeds about once in 10,000 comparisons.
constexpr double kLeastSurprise = 15;
constexpr double kLeastSamples = 4;
constexpr double kTracedSamples = 1e9;
constexpr double kMostOfIt = 0.6;
// A function in which the peers spend this much of their time is the program itself.
constexpr double kEverPresent = 0.9;
constexpr double kOneRanksAlone = 0.8;  // of all ranks' time in an activity

// A rank's share of time in something, and how many samples of the rank there were.
struct Measure {
  double share = 0;
  double samples = 0;
};

double Surprise(const Measure& measure, double expected_share) {
  const auto term = [](double seen, double expected) {
    return seen > 0 && expected > 0 ? seen * std::log(seen / expected) : 0;
  };
  const double share = std::min(measure.share, 1.0);
  return 2 * measure.samples * (term(share, expected_share) + term(1 - share, 1 - expected_share));
}

// The peers' share, if the late rank's stands out from it.
std::optional<double> StandsOutFrom(const Measure& late, const std::vector<Measure>& peers,
                                    double least_excess) {
  Measure all;
  std::vector<double> shares;
  for (const Measure& peer : peers) {
    all.share += peer.share * peer.samples;
    all.samples += peer.samples;
    shares.push_back(peer.share);
  }
  if (all.samples <= 0) return std::nullopt;
  all.share /= all.samples;
  const double excess = late.share - all.share;
  if (excess < least_excess || QuantileInPlace(shares, 0.8) > late.share - excess / 2)
    return std::nullopt;
  const double pooled =
      (std::min(late.share, 1.0) * late.samples + std::min(all.share, 1.0) * all.samples) /
      (late.samples + all.samples);
  if (Surprise(late, pooled) + Surprise(all, pooled) < kLeastSurprise) return std::nullopt;
  return all.share;
}

template <typename Key>
std::pair<Key, double> Heaviest(const std::map<Key, double>& weights) {
  const auto heaviest =
      std::ranges::max_element(weights, {}, [](auto& pair) { return pair.second; });
  return heaviest == weights.end() ? std::pair<Key, double>() : std::pair<Key, double>(*heaviest);
}

// Where time may be spent: in a function and all that it calls, or in its own code and the
// libraries that this calls. Lines matter, since a sampler that sees only Python shows peers that
// wait on one line of a function beside a rank that works on another.
struct Site {
  enum class Extent : uint8_t { kWithCallees, kOwnCode, kOneLine };

  uint32_t frame = 0;
  Extent extent = Extent::kWithCallees;
  int32_t line = 0;

  auto operator<=>(const Site&) const = default;
};

}  // namespace

// Takes the most telling function out of the ranks' stacks, one at a time.
class CpuComparison::Search {
 public:
  Search(const CpuComparison& comparison, const StackTimes& late,
         std::span<const StackTimes* const> peers, bool main_thread)
      : comparison_(comparison),
        tree_(comparison.tree_),
        late_(late),
        peers_(peers),
        main_thread_(main_thread) {}

  std::optional<CpuExcess> Next(double least_excess) {
    const std::vector<Candidate> candidates = Candidates(least_excess);
    if (candidates.empty()) return std::nullopt;
    const double largest = std::ranges::max(candidates, {}, &Candidate::excess).excess;
    const uint32_t frame =
        std::ranges::max(candidates, {}, [&](const Candidate& candidate) {
          return std::tuple(candidate.excess >= kMostOfIt * largest,
                            comparison_.traits_[candidate.site.frame].authorship, candidate.depth);
        }).site.frame;
    const Candidate best = std::ranges::max(candidates, {}, [&](const Candidate& candidate) {
      return std::pair(candidate.site.frame == frame, candidate.excess);
    });
    CpuExcess excess = Describe(best);
    taken_.insert(best.site);
    return excess;
  }

 private:
  struct Tally {
    double work_share = 0;
    double present_share = 0;  // with waiting
    double depth_sum = 0;      // weighted by work
  };
  struct Tallies {
    std::map<Site, Tally> by_site;
    double overflowed_share = 0;  // may belong to any site
    double samples = 0;
  };
  struct Candidate {
    Site site;
    double excess = 0;
    double peers_share = 0;
    double depth = 0;
  };

  // The sites that the stack of `end` lies in, each with its deepest node.
  std::map<Site, uint32_t> SitesOf(uint32_t end) const {
    std::map<Site, uint32_t> sites;
    for (const uint32_t node : tree_.PathTo(end)) {
      const uint32_t frame = tree_.nodes()[node].frame;
      if (tree_.frames()[frame].kind != FrameKind::kThread) sites[{frame}] = node;
    }
    if (const uint32_t node = comparison_.stacks_[end].user_node; node != StackTree::kRoot) {
      const StackTree::Node& user = tree_.nodes()[node];
      sites[{user.frame, Site::Extent::kOwnCode}] = node;
      sites[{user.frame, Site::Extent::kOneLine, user.line}] = node;
    }
    return sites;
  }

  bool IsTaken(const std::map<Site, uint32_t>& sites) const {
    return std::ranges::any_of(taken_, [&](const Site& site) { return sites.contains(site); });
  }

  Tallies Count(const StackTimes& times) const {
    Tallies tallies{.samples = comparison_.Samples(times)};
    for (const auto& [end, own] : times.by_node) {
      const Stack& stack = comparison_.stacks_[end];
      if (stack.overflowed) tallies.overflowed_share += own.ns / times.covered_ns;
      if (stack.overflowed || stack.main_thread != main_thread_) continue;
      const std::map<Site, uint32_t> sites = SitesOf(end);
      const double work =
          IsTaken(sites) ? 0 : comparison_.WorkNs(end, own, main_thread_) / times.covered_ns;
      for (const auto& [site, node] : sites) {
        Tally& tally = tallies.by_site[site];
        tally.work_share += work;
        tally.present_share += own.ns / times.covered_ns;
        tally.depth_sum += work * comparison_.stacks_[node].depth;
      }
    }
    return tallies;
  }

  std::vector<Candidate> Candidates(double least_excess) const {
    Tallies late = Count(late_);
    std::erase_if(late.by_site, [&](auto& pair) { return pair.second.work_share < least_excess; });
    std::map<Site, std::vector<Measure>> on_peers;
    std::map<Site, double> presence;
    for (const StackTimes* peer : peers_) {
      Tallies tallies = Count(*peer);
      for (const auto& [site, unused] : late.by_site) {
        const Tally& tally = tallies.by_site[site];
        on_peers[site].push_back({tally.work_share + tallies.overflowed_share, tallies.samples});
        presence[site] += tally.present_share / peers_.size();
      }
    }
    std::vector<Candidate> candidates;
    for (const auto& [site, tally] : late.by_site) {
      const std::optional<double> peers_share =
          StandsOutFrom({tally.work_share, late.samples}, on_peers[site], least_excess);
      if (!peers_share || (main_thread_ && presence[site] >= kEverPresent)) continue;
      candidates.push_back({site, tally.work_share - *peers_share, *peers_share,
                            tally.depth_sum / tally.work_share});
    }
    return candidates;
  }

  // The first frame below `node` that has a name worth giving.
  std::optional<uint32_t> CalleeOf(uint32_t node, uint32_t end) const {
    std::optional<uint32_t> callee;
    for (; end != node; end = tree_.nodes()[end].parent) {
      const uint32_t frame = tree_.nodes()[end].frame;
      if (!IsNameless(tree_.frames()[frame]) && !comparison_.traits_[frame].passes_on)
        callee = frame;
    }
    return callee;
  }

  // By what the rank does there beyond its peers: a training loop also holds what all ranks do.
  CpuExcess Describe(const Candidate& candidate) const {
    std::map<int32_t, double> lines;
    std::map<std::optional<uint32_t>, double> callees;
    std::map<Activity, double> activities;
    double all = 0;
    const auto add = [&](const StackTimes& times, double weight) {
      for (const auto& [end, own] : times.by_node) {
        const std::map<Site, uint32_t> sites = SitesOf(end);
        const auto site = sites.find(candidate.site);
        if (site == sites.end() || IsTaken(sites)) continue;
        const double share = weight * comparison_.WorkNs(end, own, main_thread_) / times.covered_ns;
        all += share;
        lines[tree_.nodes()[site->second].line] += share;
        callees[CalleeOf(site->second, end)] += share;
        activities[comparison_.stacks_[end].activity] += share;
      }
    };
    add(late_, 1);
    for (const StackTimes* peer : peers_) add(*peer, -1.0 / peers_.size());
    CpuExcess excess{.function = tree_.frames()[candidate.site.frame],
                     .main_thread = main_thread_,
                     .share = candidate.excess + candidate.peers_share,
                     .peers_share = candidate.peers_share};
    const auto [line, on_line] = Heaviest(lines);
    excess.function.line = line;
    excess.on_one_line = on_line >= kMostOfIt * all;
    if (const auto [callee, share] = Heaviest(callees); callee && share >= kMostOfIt * all)
      excess.callee = tree_.frames()[*callee];
    if (const auto [activity, share] = Heaviest(activities); share >= kMostOfIt * all)
      excess.activity = activity;
    return excess;
  }

  const CpuComparison& comparison_;
  const StackTree& tree_;
  const StackTimes& late_;
  const std::span<const StackTimes* const> peers_;
  const bool main_thread_;
  std::set<Site> taken_;
};

CpuComparison::CpuComparison(const StackTree& tree) : tree_(tree), stacks_(tree.nodes().size()) {
  traits_.reserve(tree.frames().size());
  for (const Frame& frame : tree.frames()) traits_.push_back(TraitsOf(frame));
  for (uint32_t i = 1; i < stacks_.size(); ++i) {
    const StackTree::Node& node = tree.nodes()[i];
    const FrameTraits& traits = traits_[node.frame];
    Stack& stack = stacks_[i] = stacks_[node.parent];
    ++stack.depth;
    stack.main_thread |= node.frame == StackTree::kMainThreadFrame;
    stack.overflowed |= node.frame == StackTree::kOverflowFrame;
    stack.waits |= traits.waits_for_ranks;
    if (traits.authorship == Authorship::kUser) stack.user_node = i;
    if (tree.frames()[node.frame].name == kBriefCalls) stack.user_node = StackTree::kRoot;
    if (const Activity activity = Within(stack.activity, traits.activity);
        activity != stack.activity) {
      stack.activity = activity;
      stack.activity_node = i;
    }
  }
}

double CpuComparison::WorkNs(uint32_t node, const StackTimes::Own& own, bool main_thread) const {
  const Stack& stack = stacks_[node];
  if (stack.main_thread != main_thread || stack.overflowed) return 0;
  if (stack.waits && stack.activity != Activity::kGarbageCollection) return 0;
  if (main_thread) return own.ns;
  return traits_[tree_.nodes()[node].frame].idles ? 0 : own.ns - own.off_cpu_ns;
}

double CpuComparison::Samples(const StackTimes& times) const {
  double count = 0;
  double ns = 0;
  for (const auto& [node, own] : times.by_node) {
    count += own.count;
    ns += own.ns;
  }
  return count > 0 && ns > 0 ? count * times.covered_ns / ns : kTracedSamples;
}

std::vector<CpuExcess> CpuComparison::Functions(const StackTimes& late,
                                                std::span<const StackTimes* const> peers,
                                                double least_excess) const {
  std::vector<CpuExcess> found;
  if (late.empty()) return found;
  for (const bool main_thread : {true, false}) {
    Search search(*this, late, peers, main_thread);
    while (found.size() < kMostFunctions) {
      std::optional<CpuExcess> next = search.Next(least_excess);
      if (!next) break;
      found.push_back(std::move(*next));
    }
  }
  std::ranges::stable_sort(found, std::greater(), [](const CpuExcess& excess) {
    return std::pair(excess.main_thread, excess.excess());
  });
  return found;
}

double CpuComparison::ShareIn(Activity activity, const StackTimes& times) const {
  double ns = 0;
  for (const auto& [node, own] : times.by_node) {
    if (stacks_[node].activity == activity) ns += WorkNs(node, own, true);
  }
  return ns / times.covered_ns;
}

CpuExcess CpuComparison::DescribeActivity(Activity activity, const StackTimes& times) const {
  std::map<uint32_t, double> entries;
  for (const auto& [node, own] : times.by_node) {
    if (stacks_[node].activity == activity) entries[stacks_[node].activity_node] += own.ns;
  }
  return {.function = tree_.FrameAt(Heaviest(entries).first), .activity = activity};
}

std::optional<CpuExcess> CpuComparison::InActivity(Activity activity, const StackTimes& late,
                                                   std::span<const StackTimes* const> peers,
                                                   double least_excess) const {
  if (late.empty()) return std::nullopt;
  std::vector<Measure> on_peers;
  for (const StackTimes* peer : peers)
    on_peers.push_back({ShareIn(activity, *peer), Samples(*peer)});
  const double share = ShareIn(activity, late);
  const auto peers_share = StandsOutFrom({share, Samples(late)}, on_peers, least_excess);
  if (!peers_share) return std::nullopt;
  CpuExcess excess = DescribeActivity(activity, late);
  excess.share = share;
  excess.peers_share = *peers_share;
  return excess;
}

std::optional<CpuExcess> CpuComparison::Shared(Activity activity,
                                               std::span<const StackTimes* const> ranks) const {
  std::map<const StackTimes*, double> shares;
  double share = 0;
  double samples = 0;
  const StackTimes* heaviest = nullptr;
  for (const StackTimes* rank : ranks) {
    const double own = shares[rank] = ShareIn(activity, *rank);
    share += own / ranks.size();
    samples += own * Samples(*rank);
    if (heaviest == nullptr || own > shares[heaviest]) heaviest = rank;
  }
  if (samples < kLeastSamples) return std::nullopt;
  // What lies on one rank is not shared. But a burst is so short that it may see only one collect.
  const bool on_one_rank =
      ranks.size() > 1 && shares[heaviest] > kOneRanksAlone * share * ranks.size();
  if (on_one_rank && activity != Activity::kGarbageCollection) return std::nullopt;
  CpuExcess excess = DescribeActivity(activity, *heaviest);
  excess.share = share;
  return excess;
}

std::optional<Activity> CpuComparison::ActivityIn(const CpuExcess& excess,
                                                  const StackTimes& times) const {
  const auto is_it = [&](uint32_t node) {
    const Frame& frame = tree_.frames()[tree_.nodes()[node].frame];
    return frame.name == excess.function.name && frame.file == excess.function.file &&
           (!excess.on_one_line || tree_.nodes()[node].line == excess.function.line);
  };
  std::map<Activity, double> activities;
  double all_ns = 0;
  for (const auto& [node, own] : times.by_node) {
    if (std::ranges::none_of(tree_.PathTo(node), is_it)) continue;
    activities[stacks_[node].activity] += WorkNs(node, own, true);
    all_ns += WorkNs(node, own, true);
  }
  if (all_ns <= 0 || all_ns / times.covered_ns * Samples(times) < kLeastSamples)
    return std::nullopt;
  const auto [activity, ns] = Heaviest(activities);
  return ns >= kMostOfIt * all_ns ? activity : Activity::kNone;
}

}  // namespace laggard
