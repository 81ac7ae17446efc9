#include "analysis/slow_transfers.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "analysis/statistics.h"

namespace laggard {
namespace {

using Part = Slowdown::Part;

constexpr double kFewestSteps = 3;
constexpr double kShortestEpisodeS = 0.25;
// Latency-bound messages vary by whole factors and cost nothing.
constexpr double kLeastExtraShare = 0.005;
// Healthy ranks make each other wait a little, and partial traffic holds those waits.
constexpr double kLeastPartialExtraShare = 0.03;
constexpr double kLeastPartialTransferShare = 0.15;
constexpr double kLongPartialEpisodeS = 600;
constexpr uint64_t kFewestTransfersToCompare = 8;
constexpr size_t kMostSuspectHosts = 4;

std::vector<uint32_t> RanksOf(const Traffic& traffic, const JobLayout& layout) {
  if (IsPointToPoint(traffic.function)) return layout.lanes()[traffic.lane].ranks;
  std::vector<uint32_t> ranks;
  for (const auto& member : layout.communicators()[traffic.communicator].members)
    ranks.push_back(member.rank);
  return ranks;
}

std::set<std::string> HostsOf(const Traffic& traffic, const JobLayout& layout) {
  std::set<std::string> hosts;
  for (const uint32_t rank : RanksOf(traffic, layout))
    hosts.insert(layout.ranks()[rank].identity.host);
  hosts.erase("");
  return hosts;
}

// Traffic of one shape should have one bandwidth. The sizes of all-to-alls vary, so are left out.
using Shape = std::tuple<Function, uint64_t, size_t, size_t>;

Shape ShapeOf(const Traffic& traffic, const JobLayout& layout) {
  const int32_t nodes = IsPointToPoint(traffic.function)
                            ? 0
                            : layout.communicators()[traffic.communicator].node_count;
  return {traffic.function, traffic.lane == kNone ? 0 : traffic.bytes,
          IsPointToPoint(traffic.function) ? 2 : layout.communicators()[traffic.communicator].size,

          std::max<size_t>(nodes, HostsOf(traffic, layout).size())};
}

double SecondsOf(const SlowEpisode& episode) {
  return ToSeconds(episode.end_ns - episode.start_ns);
}

bool Lasts(const SlowEpisode& episode, double step_s) {
  return SecondsOf(episode) >= std::max(kShortestEpisodeS, kFewestSteps * step_s);
}

bool Matters(const Part& part) {
  // A missing rank's warm-up or checkpoint makes a short episode.
  if (part.traffic->partial && SecondsOf(part.episode) < kLongPartialEpisodeS &&
      part.episode.transfers < kLeastPartialTransferShare * part.traffic->series.all().count())
    return false;
  return part.episode.extra_s >=
         (part.traffic->partial ? kLeastPartialExtraShare : kLeastExtraShare) *
             SecondsOf(part.episode);
}

// Among the siblings of about this size, taking it that the host at fault may lie on most of them.
double SecondsPerByte(const std::vector<const Traffic*>& siblings, uint64_t bytes) {
  std::vector<double> seconds;
  for (const Traffic* traffic : siblings) {
    const auto [least, most] = std::minmax(traffic->bytes, bytes);
    if (most - least <= least / 4) seconds.push_back(traffic->series.normal_s() / traffic->bytes);
  }
  return QuantileInPlace(seconds, 0.25);
}

// Without host names, siblings may differ in how many links they cross.
void AddSlowFromStart(const BandwidthWatch& watch, const JobLayout& layout,
                      std::vector<Part>& parts) {
  std::map<Shape, std::vector<const Traffic*>> siblings;
  for (const Traffic& traffic : watch.traffic()) {
    if (traffic.series.all().count() >= kFewestTransfersToCompare &&
        CrossesHosts(traffic, layout)) {
      siblings[ShapeOf(traffic, layout)].push_back(&traffic);
    }
  }
  for (const auto& [shape, family] : siblings) {
    std::map<uint32_t, double> seconds_per_byte;  // by size class
    for (const Traffic* traffic : family) {
      const TransferSeries& series = traffic->series;
      double& per_byte_s = seconds_per_byte[SizeClass(traffic->bytes)];
      if (per_byte_s == 0) per_byte_s = SecondsPerByte(family, traffic->bytes);
      const double normal_s = per_byte_s * traffic->bytes;
      const double ratio = std::min(series.normal_s(), series.all().Median()) / normal_s;
      if (ratio < watch.slow_ratio()) continue;
      parts.push_back({traffic,
                       {series.first_ns(), series.last_ns(), series.all().count(), normal_s, ratio,
                        ratio, series.all().count() * (ratio - 1) * normal_s},
                       true});
    }
  }
}

// A host is cleared by healthy traffic of the same shape as the slow traffic. Of the rest, those on
// all of the slow traffic are suspect, or failing that the few that together cover it.
std::vector<std::string> SuspectHosts(const Slowdown& slowdown, const BandwidthWatch& watch,
                                      const JobLayout& layout) {
  std::set<const Traffic*> slow;
  std::set<Shape> shapes;
  std::vector<std::set<std::string>> uncovered;
  for (const Part& part : slowdown.parts) {
    slow.insert(part.traffic);
    shapes.insert(ShapeOf(*part.traffic, layout));
    uncovered.push_back(HostsOf(*part.traffic, layout));
  }
  std::map<std::string, double> healthy_traffic;
  for (const Traffic& traffic : watch.traffic()) {
    const bool ran_meanwhile =
        traffic.series.last_ns() > slowdown.start_ns && traffic.series.first_ns() < slowdown.end_ns;
    if (slow.contains(&traffic) || traffic.partial || !traffic.series.episodes().empty() ||
        !ran_meanwhile || !shapes.contains(ShapeOf(traffic, layout)))
      continue;
    for (const std::string& host : HostsOf(traffic, layout)) ++healthy_traffic[host];
  }

  std::vector<std::string> suspects;
  while (!uncovered.empty() && suspects.size() <= kMostSuspectHosts) {
    std::map<std::string, std::pair<size_t, double>> merits;
    for (const std::set<std::string>& hosts : uncovered) {
      for (const std::string& host : hosts)
        merits[host] = {merits[host].first + 1, -healthy_traffic[host]};
    }
    if (merits.empty()) return {};
    const auto best = std::ranges::max_element(merits, {}, [](const auto& entry) {
                        return entry.second;
                      })->second;
    for (const auto& [host, merit] : merits) {
      if (merit != best) continue;
      suspects.push_back(host);
      std::erase_if(uncovered,
                    [&](const std::set<std::string>& hosts) { return hosts.contains(host); });
    }
  }
  // Two hosts are the ends of one link.
  const bool tells_nothing = suspects.size() > kMostSuspectHosts ||
                             (suspects.size() == layout.HostCount() && suspects.size() != 2);
  return tells_nothing ? std::vector<std::string>{} : suspects;
}

bool Coincide(const Slowdown& slowdown, const Part& part) {
  const int64_t shared_ns = std::min(slowdown.end_ns, part.episode.end_ns) -
                            std::max(slowdown.start_ns, part.episode.start_ns);
  return shared_ns * 2 >=
         std::min(slowdown.end_ns - slowdown.start_ns, part.episode.end_ns - part.episode.start_ns);
}

}  // namespace

std::optional<bool> CrossesHosts(const Traffic& traffic, const JobLayout& layout) {
  const int32_t nodes = layout.communicators()[traffic.communicator].node_count;
  if (nodes == 1 || (nodes > 1 && !IsPointToPoint(traffic.function))) return nodes > 1;
  const size_t hosts = HostsOf(traffic, layout).size();
  return hosts == 0 ? std::nullopt : std::optional(hosts > 1);
}

std::vector<Slowdown> FindSlowdowns(const BandwidthWatch& watch, const JobLayout& layout,
                                    double step_s, bool with_partial) {
  std::vector<Part> parts;
  for (const Traffic& traffic : watch.traffic()) {
    for (const SlowEpisode& episode : traffic.series.episodes())
      parts.push_back({&traffic, episode});
  }
  AddSlowFromStart(watch, layout, parts);
  std::erase_if(parts, [&](const Part& part) {
    return !Lasts(part.episode, step_s) || (part.traffic->partial && !with_partial);
  });
  std::ranges::sort(parts, std::greater{}, [&](const Part& part) {
    return std::tuple(part.episode.extra_s, layout.communicators()[part.traffic->communicator].id,
                      part.traffic->bytes);
  });

  // Traffic that costs little opens no finding, but it helps to place the fault of one.
  std::vector<Slowdown> slowdowns;
  for (const Part& part : parts) {
    const auto home = std::ranges::find_if(slowdowns, [&](const Slowdown& slowdown) {
      return Coincide(slowdown, part) && slowdown.parts.front().from_start == part.from_start;
    });
    if (home != slowdowns.end()) {
      home->parts.push_back(part);
    } else if (Matters(part)) {
      slowdowns.push_back(
          {.parts = {part}, .start_ns = part.episode.start_ns, .end_ns = part.episode.end_ns});
    }
  }
  for (Slowdown& slowdown : slowdowns) {
    std::set<uint32_t> ranks;
    for (const Part& part : slowdown.parts) {
      const std::vector<uint32_t> own = RanksOf(*part.traffic, layout);
      ranks.insert(own.begin(), own.end());
    }
    slowdown.ranks.assign(ranks.begin(), ranks.end());
    slowdown.suspect_hosts = SuspectHosts(slowdown, watch, layout);
  }
  return slowdowns;
}

}  // namespace laggard
