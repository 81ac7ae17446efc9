#include "analysis/victims.h"

#include <algorithm>

#include "base/parallel.h"

namespace laggard {

std::vector<uint32_t> FindVictims(const Delay& delay, const JobLayout& layout, const Window& window,
                                  const Matching& matching) {
  const uint32_t origin = delay.ranks.front();
  std::vector<uint8_t> is_origin(window.size());
  for (const uint32_t rank : delay.ranks) is_origin[rank] = 1;
  std::vector<uint8_t> is_victim(window.size());
  ParallelFor(window.size(), [&](size_t rank) {
    if (is_origin[rank] != 0 || layout.ranks()[rank].component != layout.ranks()[origin].component)
      return;
    double involved_ns = 0;
    for (size_t i = 0; i < window[rank].size(); ++i) {
      const Group* group = matching.GroupOf(rank, i);
      if (group == nullptr || group->timed < 2 || group->end_ns < delay.start_ns ||
          group->end_ns > delay.end_ns || !window[rank][i].has_duration())
        continue;
      const double mean_ns = static_cast<double>(group->total_ns) / group->timed;
      const int64_t own_ns = window[rank][i].duration_ns();
      involved_ns += is_origin[group->shortest_rank] != 0 ? own_ns - group->shortest_ns
                                                          : std::max(0.0, mean_ns - own_ns);
    }
    is_victim[rank] = involved_ns >= delay.lost_s() * kSecondNs / 4 ? 1 : 0;
  });
  std::vector<uint32_t> victims;
  for (uint32_t rank = 0; rank < window.size(); ++rank) {
    if (is_victim[rank] != 0) victims.push_back(rank);
  }
  return victims;
}

}  // namespace laggard
