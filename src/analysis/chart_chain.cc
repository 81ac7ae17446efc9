#include <algorithm>
#include <map>
#include <tuple>

#include "analysis/chart_parts.h"
#include "base/parallel.h"

namespace laggard {
namespace {

constexpr uint32_t kMostHops = 64;
// Of the origin's lateness, what a rank must wait to be in the chain.
constexpr double kLeastWaitShare = 0.25;

// What one rank waited on one lane for the rank that came last.
struct RankWait {
  uint32_t awaited = 0;
  uint32_t waiting = 0;
  uint32_t lane = 0;
  int64_t wait_ns = 0;
};

std::vector<RankWait> WaitsOf(const JudgedWindow& judged, uint32_t rank, int64_t start_ns,
                              int64_t end_ns, int64_t least_ns) {
  const std::span<const Event> events = judged.window[rank];
  std::map<std::pair<uint32_t, uint32_t>, int64_t> sums_ns;
  // Waits this short could not add up to enough.
  const int64_t noise_ns = least_ns / std::max<int64_t>(1, 2 * std::ssize(events));
  for (size_t i = 0; i < events.size(); ++i) {
    const Group* group = judged.matching.GroupOf(rank, i);
    if (group == nullptr || group->end_ns <= start_ns || group->end_ns > end_ns ||
        group->timed < 2 || !events[i].has_duration())
      continue;
    const int64_t wait_ns = events[i].duration_ns() - group->shortest_ns;
    const Function function = judged.layout.lanes()[group->lane].function;
    if (wait_ns > noise_ns && (IsSynchronising(function) || IsPointToPoint(function)))
      sums_ns[{group->shortest_rank, group->lane}] += wait_ns;
  }
  std::vector<RankWait> waits;
  waits.reserve(sums_ns.size());
  for (const auto& [key, wait_ns] : sums_ns)
    waits.push_back({key.first, rank, key.second, wait_ns});
  return waits;
}

template <typename T>
void SortUnique(std::vector<T>& items) {
  std::ranges::sort(items);
  items.erase(std::ranges::unique(items).begin(), items.end());
}

template <typename T>
void AddAll(const std::vector<T>& more, std::vector<T>& items) {
  items.insert(items.end(), more.begin(), more.end());
}

// A rank's place in the chain: where it waited longest for the ranks of the hop before.
struct Entrance {
  int64_t total_ns = 0;
  RankWait longest;
};

}  // namespace

std::vector<ChainLink> TraceChain(const JudgedWindow& judged, const Delay& delay, int64_t start_ns,
                                  int64_t end_ns) {
  const size_t ranks = judged.window.size();
  const double period_ns = end_ns - start_ns;
  const double late_share = delay.measured_s > 0 ? delay.lost_s() / delay.measured_s : 0;
  const auto least_ns = static_cast<int64_t>(kLeastWaitShare * late_share * period_ns);
  if (least_ns <= 0) return {};
  std::vector<std::vector<RankWait>> by_waiting(ranks);
  ParallelFor(ranks, [&](size_t rank) {
    by_waiting[rank] = WaitsOf(judged, rank, start_ns, end_ns, least_ns);
  });
  std::vector<std::vector<RankWait>> by_awaited(ranks);
  for (const std::vector<RankWait>& waits : by_waiting) {
    for (const RankWait& wait : waits) by_awaited[wait.awaited].push_back(wait);
  }

  std::vector<bool> reached(ranks);
  std::vector<Entrance> entrances(ranks);
  std::vector<ChainLink> links;
  std::vector<uint32_t> front = delay.ranks;
  for (uint32_t hop = 1; hop <= kMostHops && !front.empty(); ++hop) {
    for (const uint32_t rank : front) reached[rank] = true;
    std::vector<uint32_t> next;
    for (const uint32_t rank : front) {
      for (const RankWait& wait : by_awaited[rank]) {
        if (reached[wait.waiting]) continue;
        Entrance& entrance = entrances[wait.waiting];
        entrance.total_ns += wait.wait_ns;
        if (wait.wait_ns > entrance.longest.wait_ns ||
            !std::ranges::binary_search(front, entrance.longest.awaited))
          entrance.longest = wait;
        if (entrance.total_ns >= least_ns) next.push_back(wait.waiting);
      }
    }
    SortUnique(next);
    for (const uint32_t rank : next) {
      const auto& [total_ns, longest] = entrances[rank];
      const JobLane& lane = judged.layout.lanes()[longest.lane];
      const JobCommunicator& communicator = judged.layout.communicators()[lane.communicator];
      // What it waits beyond the origin's cost is a pipeline's bubble, or is hidden by its work.
      links.push_back({hop,
                       lane.function,
                       communicator.size,
                       {communicator.id},
                       {longest.awaited},
                       {rank},
                       std::min(late_share, total_ns / period_ns)});
    }
    front = std::move(next);
  }
  return JoinLikeLinks(std::move(links));
}

std::vector<ChainLink> JoinLikeLinks(std::vector<ChainLink> links) {
  std::map<std::tuple<uint32_t, Function, int32_t>, ChainLink> kinds;
  for (ChainLink& link : links) {
    const auto [entry, added] =
        kinds.try_emplace({link.hop, link.function, link.communicator_size}, link);
    if (added) continue;
    ChainLink& sum = entry->second;
    AddAll(link.communicators, sum.communicators);
    AddAll(link.awaited, sum.awaited);
    AddAll(link.waiting, sum.waiting);
    sum.wait_share += (link.wait_share - sum.wait_share) * link.waiting.size() / sum.waiting.size();
    if (sum.sequence != link.sequence) sum.sequence.reset();
  }
  links.clear();
  for (auto& [kind, link] : kinds) {
    SortUnique(link.communicators);
    SortUnique(link.awaited);
    SortUnique(link.waiting);
    links.push_back(std::move(link));
  }
  return links;
}

}  // namespace laggard
