#include <algorithm>
#include <map>
#include <tuple>

#include "analysis/chart_parts.h"
#include "analysis/slow_transfers.h"
#include "model/chart_bins.h"

namespace laggard {
namespace {

constexpr size_t kMostUsualSeries = 16;
constexpr size_t kMostSlowSeries = 32;
constexpr size_t kMostNewSlowSeries = 8;  // in one window
constexpr size_t kMostBinsInWindow = 128;

// Calls `visit(end_ns, transfer_s)` for the window's transfers that BandwidthWatch counts in
// `traffic`, scaled to its size.
template <typename Visit>
void ForEachTransfer(const JudgedWindow& judged, const Traffic& traffic, Visit visit) {
  const Matching& matching = judged.matching;
  const auto add = [&](int64_t end_ns, int64_t transfer_ns, uint64_t bytes) {
    const auto [least, most] = std::minmax(traffic.bytes, bytes);
    const bool alike = traffic.lane == kNone ? most - least < least / 5
                                             : SizeClass(bytes) == SizeClass(traffic.bytes);
    if (alike && end_ns != kNoTime && transfer_ns > 0)
      visit(end_ns, ToSeconds(transfer_ns) * traffic.bytes / bytes);
  };
  if (traffic.lane == kNone) {
    const uint32_t size = judged.layout.communicators()[traffic.communicator].size;
    for (const AllToAll& exchange : matching.all_to_alls) {
      if (exchange.communicator == traffic.communicator &&
          (exchange.ranks == size || traffic.partial))
        add(matching.groups[exchange.group].end_ns, exchange.shortest_ns,
            exchange.bytes_sent / exchange.ranks * size / (size - 1));
    }
    return;
  }
  for (uint32_t i = matching.first_group[traffic.lane]; i < matching.first_group[traffic.lane + 1];
       ++i) {
    const Group& group = matching.groups[i];
    if (!group.shares_stamps && (group.complete || (traffic.partial && group.timed > 1)))
      add(group.end_ns, group.transfer_ns, group.bytes);
  }
}

// 0 unless an episode reaches past `since_ns`.
double ExtraS(const JudgedWindow& judged, const Traffic& traffic, int64_t since_ns) {
  const TransferSeries& series = traffic.series;
  double extra_s = 0;
  for (auto episode = series.episodes().rbegin();
       episode != series.episodes().rend() && episode->end_ns > since_ns; ++episode)
    extra_s += episode->extra_s;
  if (!series.in_episode()) return extra_s;
  ForEachTransfer(judged, traffic, [&](int64_t /*end_ns*/, double transfer_s) {
    extra_s += std::max(0.0, transfer_s - series.normal_s());
  });
  return extra_s;
}

int32_t RankCount(const JobLayout& layout, const Traffic& traffic) {
  return traffic.lane == kNone ? layout.communicators()[traffic.communicator].size
                               : static_cast<int32_t>(layout.lanes()[traffic.lane].size);
}

TransferChart ChartOf(const JudgedWindow& judged, uint64_t number, double extra_s) {
  const Traffic& traffic = judged.bandwidth.traffic()[number];
  TransferChart chart{number,
                      judged.layout.communicators()[traffic.communicator].id,
                      traffic.function,
                      traffic.bytes,
                      RankCount(judged.layout, traffic),
                      CrossesHosts(traffic, judged.layout),
                      extra_s};
  ForEachTransfer(judged, traffic, [&](int64_t end_ns, double transfer_s) {
    chart.bins.push_back({end_ns, end_ns, 1, transfer_s, transfer_s, traffic.series.normal_s()});
  });
  Coarsen(chart.bins, kMostBinsInWindow);
  return chart;
}

// Of each kind of traffic that no series shows yet, the slowest and a typical one; those that take
// most time first. The slowest is the one that a finding names if it is slow from the start.
std::vector<uint64_t> UnshownKinds(const JudgedWindow& judged,
                                   const std::vector<TransferChart>& followed) {
  const std::deque<Traffic>& all = judged.bandwidth.traffic();
  const auto kind_of = [&](const Traffic& traffic) {
    return std::tuple(traffic.function, SizeClass(traffic.bytes), RankCount(judged.layout, traffic),
                      judged.layout.communicators()[traffic.communicator].node_count);
  };
  std::map<decltype(kind_of(all.front())), std::vector<uint64_t>> kinds;
  for (const TransferChart& chart : followed) kinds[kind_of(all[chart.number])];
  const auto shown = kinds;
  for (uint64_t number = 0; number < all.size(); ++number) {
    if (const auto kind = kind_of(all[number]); !shown.contains(kind))
      kinds[kind].push_back(number);
  }
  std::vector<std::pair<double, uint64_t>> chosen;
  for (const auto& [kind, numbers] : kinds) {
    std::vector<std::pair<double, uint64_t>> paces;
    for (const uint64_t number : numbers)
      paces.emplace_back(all[number].series.all().Median() / all[number].bytes, number);
    if (paces.empty()) continue;
    std::ranges::sort(paces);
    const auto [pace, typical] = paces[(paces.size() - 1) / 2];
    const double busy_s = pace * all[typical].bytes * all[typical].series.all().count();
    chosen.emplace_back(busy_s, typical);
    if (paces.back().first >= pace * judged.bandwidth.slow_ratio())
      chosen.emplace_back(busy_s * paces.back().first / pace, paces.back().second);
  }
  std::ranges::sort(chosen, std::greater{});
  std::vector<uint64_t> numbers;
  numbers.reserve(chosen.size());
  for (const auto& [busy_s, number] : chosen) numbers.push_back(number);
  return numbers;
}

}  // namespace

std::vector<TransferChart> ChartTransfers(const JudgedWindow& judged,
                                          const std::vector<TransferChart>& followed) {
  const std::deque<Traffic>& all = judged.bandwidth.traffic();
  std::map<uint64_t, double> chosen;  // the extra time of each
  int64_t since_ns = kNoTime;
  size_t usual = 0;
  for (const TransferChart& chart : followed) {
    chosen[chart.number] = 0;
    usual += chart.extra_s > 0 ? 0 : 1;
    since_ns = std::max(since_ns, chart.bins.back().end_ns);
  }
  if (usual < kMostUsualSeries) {
    for (const uint64_t number : UnshownKinds(judged, followed)) {
      if (usual++ < kMostUsualSeries) chosen[number] = 0;
    }
  }
  std::vector<std::pair<double, uint64_t>> slow;
  for (uint64_t number = 0; number < all.size(); ++number) {
    if (const double extra_s = ExtraS(judged, all[number], since_ns); extra_s > 0)
      slow.emplace_back(extra_s, number);
  }
  std::ranges::sort(slow, std::greater{});
  for (size_t i = 0; i < slow.size(); ++i) {
    if (i < kMostNewSlowSeries || chosen.contains(slow[i].second))
      chosen[slow[i].second] = slow[i].first;
  }
  std::vector<TransferChart> charts;
  for (const auto& [number, extra_s] : chosen) {
    if (TransferChart chart = ChartOf(judged, number, extra_s); !chart.bins.empty())
      charts.push_back(std::move(chart));
  }
  return charts;
}

void LimitTransfers(std::vector<TransferChart>& followed) {
  std::ranges::stable_sort(followed, std::greater{}, &TransferChart::extra_s);
  const auto usual = std::ranges::find(followed, 0.0, &TransferChart::extra_s);
  if (usual - followed.begin() > std::ptrdiff_t{kMostSlowSeries})
    followed.erase(followed.begin() + kMostSlowSeries, usual);
}

}  // namespace laggard
