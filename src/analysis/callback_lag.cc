#include "analysis/callback_lag.h"

#include <algorithm>
#include <map>

#include "analysis/statistics.h"
#include "base/parallel.h"

namespace laggard {
namespace {

// Clocks drift slowly, so a rank's offset is the median over this many neighbours.
constexpr size_t kNeighbours = 41;
constexpr size_t kEventsPerOffset = 8;
// Beyond this, the ranks did not end together.
constexpr int64_t kLongestLagNs = 50 * kMillisecondNs;

struct Lag {
  uint32_t event = 0;
  uint32_t group = 0;
  int64_t ns = 0;  // beyond that of the rank that set Group::end_ns
};

void RemoveClockOffset(std::vector<Lag>& lags) {
  std::vector<int64_t> with_offset_ns(lags.size());
  std::ranges::transform(lags, with_offset_ns.begin(), &Lag::ns);
  std::vector<int64_t> near_ns;
  const size_t width = std::min(kNeighbours, lags.size());
  int64_t offset_ns = 0;
  for (size_t i = 0; i < lags.size(); ++i) {
    if (i % kEventsPerOffset == 0) {
      const size_t middle = i + kEventsPerOffset / 2;
      const size_t first = std::min(middle - std::min(middle, width / 2), lags.size() - width);
      const auto near = std::span(with_offset_ns).subspan(first, width);
      near_ns.assign(near.begin(), near.end());
      offset_ns = MedianInPlace(near_ns);
    }
    lags[i].ns -= offset_ns;
  }
}

std::vector<Lag> LagsOf(uint32_t rank, const JobLayout& layout, std::span<const Event> events,
                        const Matching& matching) {
  // Each communicator's ends, and each peer's, may have been set by another rank's clock.
  std::map<std::pair<uint32_t, int32_t>, std::vector<Lag>> by_reference;
  for (uint32_t i = 0; i < events.size(); ++i) {
    const RankLane& lane = layout.RankLaneOf(rank, events[i]);
    const Group* group = matching.GroupOf(rank, i);
    const bool end_together =
        IsSynchronising(lane.function) ||
        (IsPointToPoint(lane.function) && events[i].bytes > kLargestBufferedSendBytes);
    if (group == nullptr || !events[i].trusted() || group->shares_stamps || !end_together) continue;
    by_reference[{lane.membership, lane.peer}].push_back(
        {i, matching.group_of[rank][i], events[i].end_ns - group->end_ns});
  }
  std::vector<Lag> lags;
  for (auto& [reference, own] : by_reference) {
    RemoveClockOffset(own);
    lags.insert(lags.end(), own.begin(), own.end());
  }
  std::erase_if(lags, [](const Lag& lag) { return std::abs(lag.ns) > kLongestLagNs; });
  return lags;
}

// The operations of one kernel start together.
void AlignStarts(std::span<Event> launch) {
  int64_t start_ns = std::numeric_limits<int64_t>::max();
  for (const Event& event : launch) {
    if (event.trusted()) start_ns = std::min(start_ns, event.start_ns);
  }
  for (Event& event : launch) {
    if (!event.trusted()) continue;
    event.end_ns -= event.start_ns - start_ns;
    event.start_ns = start_ns;
  }
}

}  // namespace

void RemoveCallbackLag(const JobLayout& layout, const Window& window, const Matching& matching) {
  const auto lags_behind = [](const JobRank& rank) { return rank.process->process().stamps_lag; };
  if (std::ranges::none_of(layout.ranks(), lags_behind)) return;
  std::vector<std::vector<Lag>> lags(window.size());
  ParallelFor(window.size(), [&](size_t rank) {
    if (lags_behind(layout.ranks()[rank]))
      lags[rank] = LagsOf(rank, layout, window[rank], matching);
  });
  std::vector<int64_t> least_ns(matching.groups.size(), kLongestLagNs);
  for (const std::vector<Lag>& own : lags) {
    for (const Lag& lag : own) least_ns[lag.group] = std::min(least_ns[lag.group], lag.ns);
  }
  ParallelFor(window.size(), [&](size_t rank) {
    for (const Lag& lag : lags[rank]) {
      Event& event = window[rank][lag.event];
      event.start_ns -= lag.ns - least_ns[lag.group];
      event.end_ns -= lag.ns - least_ns[lag.group];
    }
    if (!lags_behind(layout.ranks()[rank])) return;
    for (size_t first = 0, end = 0; first < window[rank].size(); first = end) {
      end = LaunchEnd(window[rank], first);
      AlignStarts(window[rank].subspan(first, end - first));
    }
  });
}

}  // namespace laggard
