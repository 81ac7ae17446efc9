#include "diagnosis/network_paths.h"

#include <algorithm>
#include <string_view>
#include <tuple>

#include "base/time.h"
#include "diagnosis/network_findings.h"

namespace laggard {
namespace {

constexpr size_t kMostPathsPerProcess = 1024;
constexpr int64_t kIdlePathNs = 60 * kSecondNs;
// The plugin gives a sign of life at least this often.
constexpr int64_t kLongestBlockNs = kSecondNs;
// A stretch with less of its path's bytes may be slow by chance.
constexpr double kLeastStretchShare = 0.02;

}  // namespace

size_t NetworkPaths::AddProcess(const Process& process) {
  senders_.push_back({{.host = process.host, .pid = process.pid}});
  return senders_.size() - 1;
}

void NetworkPaths::Add(size_t process, const Block& block) {
  Sender& sender = senders_.at(process);
  for (const Communicator& own : block.communicators) sender.communicators[own.index] = own;
  for (const NetworkSends& sends : block.network_sends) {
    const bool usable = sends.steps > 0 && sends.bytes > 0 && sends.send_wait_ns > 0;
    if (usable && sender.undated.size() < kMostPathsPerProcess) sender.undated.push_back(sends);
  }
  if (!block.life || block.life->host_ns <= 0) return;
  const int64_t end_ns = block.life->host_ns;
  const int64_t start_ns =
      std::min(sender.last_life_ns.value_or(end_ns - kLongestBlockNs), end_ns - 1);
  sender.last_life_ns = end_ns;
  if (sender.paths.size() == kMostPathsPerProcess) {
    std::erase_if(sender.paths, [&](const auto& entry) {
      return entry.second.stretches().back().end_ns < end_ns - kIdlePathNs;
    });
  }
  for (const NetworkSends& sends : std::exchange(sender.undated, {})) {
    const std::pair key(sends.communicator, sends.peer);
    if (sender.paths.size() == kMostPathsPerProcess && !sender.paths.contains(key)) continue;
    sender.paths[key].Add({start_ns, end_ns, static_cast<double>(sends.steps),
                           static_cast<double>(sends.bytes), ToSeconds(sends.send_wait_ns)});
  }
}

std::vector<NetworkPath> NetworkPaths::Paths(const JobReport& report) const {
  std::map<std::pair<std::string_view, std::optional<int64_t>>, std::vector<uint32_t>> by_process;
  for (uint32_t rank = 0; rank < report.ranks.size(); ++rank) {
    const RankIdentity& identity = report.ranks[rank].identity;
    by_process[{identity.host, identity.pid}].push_back(rank);
  }
  std::map<std::tuple<uint64_t, int32_t, int32_t>, uint32_t> members;  // by id, size and position
  for (const Sender& sender : senders_) {
    const std::vector<uint32_t>& ranks = by_process[{sender.process.host, sender.process.pid}];
    for (const auto& [index, own] : sender.communicators) {
      const auto has_its_gpu = [&](uint32_t rank) {
        return ranks.size() == 1 || report.ranks[rank].identity.gpu == own.gpu;
      };
      if (std::ranges::count_if(ranks, has_its_gpu) != 1) continue;
      members[{own.id, own.size, own.rank}] = *std::ranges::find_if(ranks, has_its_gpu);
    }
  }
  std::vector<NetworkPath> paths;
  for (const Sender& sender : senders_) {
    for (const auto& [key, series] : sender.paths) {
      const auto known = sender.communicators.find(key.first);
      if (known == sender.communicators.end()) continue;
      const Communicator& own = known->second;
      const auto from = members.find({own.id, own.size, own.rank});
      const auto to = members.find({own.id, own.size, key.second});
      if (from == members.end() || to == members.end()) continue;
      paths.push_back({from->second, to->second, &own, &series});
    }
  }
  // So that the order in which the processes were added cannot change the report.
  std::ranges::stable_sort(paths, {}, &NetworkPath::sender);
  return paths;
}

std::vector<HostPairChart> NetworkPaths::HostPairs(const JobReport& report) const {
  const auto is_idle = [](const Sender& sender) { return sender.paths.empty(); };
  if (!report.start_ns || !report.end_ns || std::ranges::all_of(senders_, is_idle)) return {};
  const std::vector<NetworkPath> paths = Paths(report);
  std::map<std::pair<std::string_view, std::string_view>, HostPairChart> pairs;
  const auto pair_of = [&](const NetworkPath& path) -> HostPairChart& {
    const std::string& from = report.ranks[path.sender].identity.host;
    const std::string& to = report.ranks[path.receiver].identity.host;
    return pairs.try_emplace({from, to}, from, to).first->second;
  };
  for (const NetworkPath& path : paths) {
    const NetworkStretch sent = Total(path.series->stretches());
    HostPairChart& pair = pair_of(path);
    pair.bytes += sent.bytes;
    pair.send_wait_s += sent.send_wait_s;
  }
  for (const PathPace& pace :
       MeasurePaths(paths, report.ranks, *report.start_ns, *report.end_ns, false)) {
    HostPairChart& pair = pair_of(*pace.path);
    pair.time_ratio = std::max(pair.time_ratio, pace.ratio());
    pair.worst_time_ratio = std::max(pair.worst_time_ratio, pace.ratio());
    for (const NetworkStretch& stretch : pace.stretches) {
      if (stretch.bytes < kLeastStretchShare * pace.sent.bytes) continue;
      pair.worst_time_ratio = std::max(pair.worst_time_ratio,
                                       stretch.seconds_per_byte() / pace.normal_seconds_per_byte);
    }
  }
  std::vector<HostPairChart> charts;
  charts.reserve(pairs.size());
  for (auto& [hosts, pair] : pairs) charts.push_back(std::move(pair));
  return charts;
}

void NetworkPaths::Explain(JobReport& report) const {
  if (std::ranges::all_of(senders_, [](const Sender& sender) { return sender.paths.empty(); })) {
    return AdviseNetworkSteps(report);
  }
  const std::vector<NetworkPath> paths = Paths(report);
  ExplainSlowCollectives(paths, report);
  AddPathsSlowFromStart(paths, report);
}

}  // namespace laggard
