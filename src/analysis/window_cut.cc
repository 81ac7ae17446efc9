#include "analysis/window_cut.h"

#include <algorithm>

#include "base/parallel.h"

namespace laggard {
namespace {

constexpr size_t kEventsPerWindow = 4 << 20;
constexpr size_t kFewestEventsPerRank = 512;
constexpr size_t kMostEventsPerRank = 32768;

// Moves the events that `inside` accepts to the front. Where that reorders them, an event loses
// its predecessor, and is marked so.
template <typename Predicate>
size_t MoveToFront(std::span<Event> events, Predicate inside) {
  const auto first_outside = std::ranges::find_if_not(events, inside);
  if (std::none_of(first_outside, events.end(), inside)) return first_outside - events.begin();
  for (auto event = first_outside + 1; event != events.end(); ++event) {
    if (inside(*event) && !inside(*(event - 1))) event->follows_gap = true;
    if (inside(*event) != inside(*(event - 1))) event->joins_previous = false;
  }
  return std::stable_partition(first_outside, events.end(), inside) - events.begin();
}

}  // namespace

WindowCutter::WindowCutter(size_t events_per_rank, size_t process_count)
    : events_per_rank_(events_per_rank != 0
                           ? events_per_rank
                           : std::clamp(kEventsPerWindow / std::max<size_t>(process_count, 1),
                                        kFewestEventsPerRank, kMostEventsPerRank)) {}

Window WindowCutter::Lookahead(const JobLayout& layout) const {
  Window window;
  for (const JobRank& rank : layout.ranks()) {
    window.emplace_back(rank.history->events.data(),
                        std::min(rank.history->events.size(), lookahead()));
  }
  return window;
}

std::optional<int64_t> WindowCutter::NextEnd(const JobLayout& layout,
                                             const ClockAlignment& clocks) const {
  const Window ahead = Lookahead(layout);
  std::vector<std::optional<int64_t>> ends_ns(ahead.size());
  ParallelFor(ahead.size(), [&](size_t rank) {
    if (ahead[rank].size() < lookahead()) return;
    ends_ns[rank] = clocks.OnJobClock(
        rank, std::ranges::max(ahead[rank].first(events_per_rank_), {}, &Event::end_ns).end_ns);
  });
  std::erase(ends_ns, std::nullopt);
  return ends_ns.empty() ? std::nullopt : std::ranges::min(ends_ns);
}

Window WindowCutter::Cut(const JobLayout& layout, const ClockAlignment& clocks,
                         int64_t end_ns) const {
  Window window = Lookahead(layout);
  std::vector<std::vector<uint64_t>> own_limits(window.size());
  ParallelFor(window.size(), [&](size_t rank) {
    own_limits[rank].resize(layout.ranks()[rank].history->lanes.size());
    for (const Event& event : window[rank]) {
      if (event.sequence != kUnknownSequence && clocks.OnJobClock(rank, event.end_ns) <= end_ns) {
        own_limits[rank][event.lane] = std::max(own_limits[rank][event.lane], event.sequence + 1);
      }
    }
  });
  std::vector<uint64_t> limits(layout.lanes().size());
  for (size_t rank = 0; rank < window.size(); ++rank) {
    const std::vector<RankLane>& lanes = layout.ranks()[rank].history->lanes;
    for (size_t lane = 0; lane < lanes.size(); ++lane) {
      limits[lanes[lane].job_lane] = std::max(limits[lanes[lane].job_lane], own_limits[rank][lane]);
    }
  }
  ParallelFor(window.size(), [&](size_t rank) {
    const std::vector<RankLane>& lanes = layout.ranks()[rank].history->lanes;
    window[rank] = window[rank].first(MoveToFront(window[rank], [&](const Event& event) {
      return event.sequence == kUnknownSequence
                 ? clocks.OnJobClock(rank, event.end_ns) <= end_ns
                 : event.sequence < limits[lanes[event.lane].job_lane];
    }));
  });
  return window;
}

void WindowCutter::Discard(const JobLayout& layout, const Window& window) {
  ParallelFor(window.size(), [&](size_t rank) {
    std::vector<Event>& events = layout.ranks()[rank].history->events;
    events.erase(events.begin(), events.begin() + static_cast<std::ptrdiff_t>(window[rank].size()));
  });
}

}  // namespace laggard
