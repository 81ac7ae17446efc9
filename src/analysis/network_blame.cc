#include "analysis/network_blame.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <string_view>
#include <tuple>

#include "analysis/statistics.h"

namespace laggard {
namespace {

using Side = NetworkFault::Side;

constexpr double kFewestNetworkSteps = 32;
// Smaller steps are bound by latency, and by how often the proxy polls.
constexpr double kSmallestStepBytes = 4096;
constexpr double kLikeSizeRatio = 1.5;
// A path with less of its sender's bytes does not share the adapter to any effect.
constexpr double kBusyPathShare = 0.1;
constexpr size_t kMostFaults = 4;
// An end is cleared when this share of its paths do well.
constexpr double kClearingShare = 0.25;

bool SentEnough(const NetworkStretch& sent) {
  return sent.steps >= kFewestNetworkSteps && sent.step_bytes() >= kSmallestStepBytes;
}

bool AreAlike(double a, double b) { return std::max(a, b) <= kLikeSizeRatio * std::min(a, b); }

// Paths of one adapter share its bandwidth, so a tree's leaves are not like its inner nodes.
using Shape = std::tuple<int32_t, int32_t, int, int>;

std::vector<Shape> ShapesOf(std::span<const PathPace> paces) {
  using End = std::tuple<uint64_t, uint32_t, bool>;
  const auto ends = [](const PathPace& pace) {
    return std::array{End{pace.path->communicator->id, pace.path->sender, true},
                      End{pace.path->communicator->id, pace.path->receiver, false}};
  };
  std::map<End, double> most_bytes;
  for (const PathPace& pace : paces) {
    for (const End& end : ends(pace)) most_bytes[end] = std::max(most_bytes[end], pace.sent.bytes);
  }
  std::map<End, int> busy_paths;
  for (const PathPace& pace : paces) {
    for (const End& end : ends(pace)) {
      if (pace.sent.bytes >= kBusyPathShare * most_bytes[end]) ++busy_paths[end];
    }
  }
  std::vector<Shape> shapes;
  for (const PathPace& pace : paces) {
    const auto [out, in] = ends(pace);
    shapes.emplace_back(pace.path->communicator->size, pace.path->communicator->node_count,
                        busy_paths[out], busy_paths[in]);
  }
  return shapes;
}

// A faulty host lies on two paths of a ring of three, so the reference is the lower quartile.
void CompareWithLike(std::vector<PathPace>& paces) {
  const std::vector<Shape> shapes = ShapesOf(paces);
  std::map<Shape, std::vector<PathPace*>> families;
  for (size_t i = 0; i < paces.size(); ++i) families[shapes[i]].push_back(&paces[i]);
  for (auto& [shape, family] : families) {
    std::ranges::sort(family, {}, [](const PathPace* pace) { return pace->sent.step_bytes(); });
    for (auto first = family.begin(), last = first; first != family.end(); first = last) {
      std::vector<double> like;
      for (; last != family.end() &&
             AreAlike((*first)->sent.step_bytes(), (*last)->sent.step_bytes());
           ++last) {
        like.push_back((*last)->sent.seconds_per_byte());
      }
      const double normal = like.size() > 1 ? QuantileInPlace(like, 0.25) : 0;
      for (PathPace* pace : std::span(first, last)) {
        if (!pace->against_own_past) pace->normal_seconds_per_byte = normal;
      }
    }
  }
}

// For each rank, how the paths that leave it and reach it are doing.
class Ends {
 public:
  Ends(std::span<const PathPace> paces, size_t rank_count) : out_(rank_count), in_(rank_count) {
    for (const PathPace& pace : paces) {
      for (Tally* tally : {&out_[pace.path->sender], &in_[pace.path->receiver]}) {
        ++tally->all;
        if (!pace.slow) ++tally->healthy;
      }
    }
  }
  bool SenderIsCleared(const PathPace& pace) const { return out_[pace.path->sender].cleared(); }
  bool ReceiverIsCleared(const PathPace& pace) const { return in_[pace.path->receiver].cleared(); }

 private:
  struct Tally {
    int all = 0;
    int healthy = 0;
    bool cleared() const { return healthy >= kClearingShare * all; }
  };
  std::vector<Tally> out_;
  std::vector<Tally> in_;
};

// The slow paths that one host would explain. A ring enters and leaves a host at different ranks.
struct Explained {
  std::vector<const PathPace*> paths;
  std::set<uint32_t> senders;
  std::set<uint32_t> receivers;
};

NetworkFault BetweenEnds(const std::vector<const PathPace*>& paths, Side side) {
  NetworkFault fault{.side = side, .paths = paths};
  for (const PathPace* pace : paths) {
    fault.ranks.insert(fault.ranks.end(), {pace->path->sender, pace->path->receiver});
  }
  return fault;
}

NetworkFault NextFault(const std::vector<const PathPace*>& slow, const Ends& ends,
                       std::span<const RankReport> ranks) {
  const auto host_of = [&](uint32_t rank) -> std::string_view { return ranks[rank].identity.host; };
  std::map<std::string_view, Explained> hosts;
  for (const PathPace* pace : slow) {
    const NetworkPath& path = *pace->path;
    if (!ends.SenderIsCleared(*pace)) {
      hosts[host_of(path.sender)].paths.push_back(pace);
      hosts[host_of(path.sender)].senders.insert(path.sender);
    }
    if (!ends.ReceiverIsCleared(*pace)) {
      Explained& host = hosts[host_of(path.receiver)];
      if (host.paths.empty() || host.paths.back() != pace) host.paths.push_back(pace);
      host.receivers.insert(path.receiver);
    }
  }
  if (hosts.empty()) {
    const auto hosts_of = [&](const PathPace* pace) {
      return std::set{host_of(pace->path->sender), host_of(pace->path->receiver)};
    };
    std::vector<const PathPace*> pair = slow;
    std::erase_if(pair, [&](const PathPace* pace) { return hosts_of(pace) != hosts_of(slow[0]); });
    return BetweenEnds(pair, Side::kPair);
  }
  const Explained& best = std::ranges::max_element(hosts, {}, [](const auto& entry) {
                            return entry.second.paths.size();
                          })->second;
  const auto explains_the_same = [&](const auto& entry) {
    return entry.second.paths == best.paths;
  };
  if (std::ranges::count_if(hosts, explains_the_same) > 1) {
    return BetweenEnds(best.paths, Side::kEitherEnd);
  }
  NetworkFault fault{best.receivers.empty() ? Side::kSender
                     : best.senders.empty() ? Side::kReceiver
                                            : Side::kBothWays,
                     {best.senders.begin(), best.senders.end()},
                     best.paths};
  fault.ranks.insert(fault.ranks.end(), best.receivers.begin(), best.receivers.end());
  return fault;
}

}  // namespace

std::vector<PathPace> MeasurePaths(std::span<const NetworkPath> paths,
                                   std::span<const RankReport> ranks, int64_t start_ns,
                                   int64_t end_ns, bool use_own_past) {
  std::vector<PathPace> paces;
  for (const NetworkPath& path : paths) {
    const int64_t ahead_ns = ranks[path.sender].clock_ahead_ns;
    PathPace pace{&path, path.series->Within(start_ns + ahead_ns, end_ns + ahead_ns)};
    pace.sent = Total(pace.stretches);
    if (!SentEnough(pace.sent)) continue;
    const std::vector<NetworkStretch> past =
        path.series->Outside(start_ns + ahead_ns, end_ns + ahead_ns);
    pace.against_own_past = use_own_past && SentEnough(Total(past)) &&
                            AreAlike(Total(past).step_bytes(), pace.sent.step_bytes());
    if (pace.against_own_past) pace.normal_seconds_per_byte = UsualSecondsPerByte(past);
    paces.push_back(std::move(pace));
  }
  CompareWithLike(paces);
  std::erase_if(paces, [](const PathPace& pace) { return pace.normal_seconds_per_byte == 0; });
  return paces;
}

std::vector<NetworkFault> LocateFaults(std::span<const PathPace> paces,
                                       std::span<const RankReport> ranks) {
  std::vector<const PathPace*> slow;
  for (const PathPace& pace : paces) {
    if (pace.slow) slow.push_back(&pace);
  }
  std::ranges::stable_sort(slow, std::greater{}, &PathPace::ratio);
  const Ends ends(paces, ranks.size());
  std::vector<NetworkFault> faults;
  while (!slow.empty()) {
    if (faults.size() == kMostFaults) return {};
    NetworkFault& fault = faults.emplace_back(NextFault(slow, ends, ranks));
    std::ranges::sort(fault.ranks);
    fault.ranks.erase(std::ranges::unique(fault.ranks).begin(), fault.ranks.end());
    const std::set<const PathPace*> explained(fault.paths.begin(), fault.paths.end());
    std::erase_if(slow, [&](const PathPace* pace) { return explained.contains(pace); });
  }
  return faults;
}

}  // namespace laggard
