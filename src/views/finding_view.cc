#include <algorithm>
#include <map>

#include "base/time.h"
#include "diagnosis/profile_hang.h"
#include "model/rank_names.h"
#include "model/rank_places.h"
#include "report/labels.h"
#include "views/view_json.h"

namespace laggard::views {
namespace {

constexpr size_t kMostCommunicators = 8;
constexpr size_t kMostPeers = 15;
constexpr size_t kMostPeerHosts = 8;
constexpr size_t kMostStacks = 8;
constexpr size_t kMostHostsWithStacks = 64;

// Stored charts may be damaged, so a place is checked before use.
std::vector<RankIdentity> IdentitiesOf(const JobCharts& charts,
                                       const std::vector<uint32_t>& ranks) {
  std::vector<RankIdentity> identities;
  for (const uint32_t rank : ranks) {
    if (rank < charts.ranks.size()) identities.push_back(charts.ranks[rank]);
  }
  return identities;
}

bool IsAmong(const JobCharts& charts, uint64_t rank, const RankPlaces& ranks) {
  return rank < charts.ranks.size() && ranks.Find(charts.ranks[rank]);
}

// Only one from the finding's own time shows it.
const Excerpt* ExcerptOf(const JobCharts& charts, const Finding& finding) {
  const RankPlaces origins(finding.ranks);
  const auto shows_it = [&](const Excerpt& excerpt) {
    if (finding.start_ns && finding.end_ns &&
        !TimeRange{*finding.start_ns, *finding.end_ns}.Overlaps(excerpt.start_ns, excerpt.end_ns))
      return false;
    switch (excerpt.topic) {
      case Excerpt::Topic::kLateRank:
        return finding.kind == FindingKind::kStraggler && IsAmong(charts, excerpt.subject, origins);
      case Excerpt::Topic::kSlowCommunicator:
        return finding.slow_operation &&
               std::ranges::count(finding.slow_operation->communicators, excerpt.subject) > 0;
      case Excerpt::Topic::kUsualSteps:
        return finding.kind == FindingKind::kImbalance;
    }
    return false;
  };
  const Excerpt* best = nullptr;
  for (const Excerpt& excerpt : charts.excerpts) {
    if (shows_it(excerpt) && (best == nullptr || excerpt.lost_s > best->lost_s)) best = &excerpt;
  }
  return best;
}

std::vector<ChainLink> ChainOf(const JobCharts& charts, const Finding& finding,
                               const Excerpt* excerpt) {
  if (finding.kind != FindingKind::kHang)
    return excerpt == nullptr ? std::vector<ChainLink>() : excerpt->chain;
  const RankPlaces named(finding.ranks.empty() ? finding.victims : finding.ranks);
  for (const HangChart& hang : charts.hangs) {
    if (!hang.ranks.empty() && IsAmong(charts, hang.ranks.front(), named)) return hang.chain;
  }
  return {};
}

Json ChainJson(const JobCharts& charts, const std::vector<ChainLink>& chain) {
  Json json = Json::array();
  for (const ChainLink& link : chain) {
    std::vector<std::string> communicators;
    for (size_t i = 0; i < std::min(link.communicators.size(), kMostCommunicators); ++i)
      communicators.push_back(CommunicatorLabel(link.communicators[i]));
    json.push_back({{"hop", link.hop},
                    {"collective", Name(link.function)},
                    {"communicators", communicators},
                    {"communicator_count", link.communicators.size()},
                    {"communicator_size", link.communicator_size},
                    {"awaited", RankSetJson(IdentitiesOf(charts, link.awaited))},
                    {"waiting", RankSetJson(IdentitiesOf(charts, link.waiting))},
                    {"wait_share", link.wait_share > 0 ? Json(Rounded(link.wait_share)) : Json()},
                    {"sequence", OrNull(link.sequence)}});
  }
  return json;
}

class TimelineWriter {
 public:
  explicit TimelineWriter(const Excerpt& excerpt) : length_ns_(excerpt.end_ns - excerpt.start_ns) {}

  // Cuts what reaches past either end.
  Json Row(std::vector<ExcerptOperation> operations) {
    std::ranges::stable_sort(operations, {}, &ExcerptOperation::start_ns);
    Json row = {{"operations", Json::array()}, {"work", Json::array()}};
    int64_t busy_until_ns = 0;
    const auto work_until = [&](int64_t ns) {
      if (ns - busy_until_ns >= kMicrosecondNs)
        row["work"].push_back({Seconds(busy_until_ns), Seconds(ns - busy_until_ns)});
    };
    for (const ExcerptOperation& one : operations) {
      if (one.start_ns >= length_ns_) break;
      const int64_t start_ns = Within(one.start_ns);
      const int64_t met_ns = Within(one.start_ns + one.wait_ns);
      const int64_t end_ns = Within(one.start_ns + one.wait_ns + one.transfer_ns);
      work_until(start_ns);
      busy_until_ns = std::max(busy_until_ns, end_ns);
      row["operations"].push_back(
          {Seconds(start_ns), Seconds(met_ns - start_ns), Seconds(end_ns - met_ns), KindOf(one)});
    }
    work_until(length_ns_);
    return row;
  }

  Json kinds() const { return kinds_; }

 private:
  int64_t Within(int64_t ns) const { return std::clamp<int64_t>(ns, 0, length_ns_); }

  size_t KindOf(const ExcerptOperation& one) {
    const auto [entry, added] =
        places_.try_emplace({one.function, one.communicator, one.bytes}, kinds_.size());
    if (added) {
      kinds_.push_back({{"collective", Name(one.function)},
                        {"communicator", CommunicatorLabel(one.communicator)},
                        {"bytes", one.bytes > 0 ? Json(one.bytes) : Json()}});
    }
    return entry->second;
  }

  int64_t length_ns_;
  Json kinds_ = Json::array();
  std::map<std::tuple<Function, uint64_t, uint64_t>, size_t> places_;
};

Json TimelineJson(const JobCharts& charts, const Finding& finding, const Excerpt& excerpt) {
  if (excerpt.rows.empty() || excerpt.end_ns <= excerpt.start_ns) return nullptr;
  const RankPlaces origins(finding.ranks);
  const RankPlaces victims(finding.victims);
  TimelineWriter writer(excerpt);
  Json rows = Json::array();
  for (const ExcerptRow& row : excerpt.rows) {
    if (row.rank >= charts.ranks.size()) continue;
    const bool waits = IsAmong(charts, row.rank, victims) ||
                       std::ranges::any_of(excerpt.chain, [&](const ChainLink& link) {
                         return std::ranges::binary_search(link.waiting, row.rank);
                       });
    Json json = writer.Row(row.operations);
    json["rank"] = RankJson(charts.ranks[row.rank]);
    json["part"] = IsAmong(charts, row.rank, origins) ? "origin" : waits ? "victim" : "peer";
    rows.push_back(std::move(json));
  }
  Json step_ends = Json::array();
  for (const int64_t ns : excerpt.step_ends_ns) {
    if (ns <= excerpt.end_ns) step_ends.push_back(Seconds(ns - excerpt.start_ns));
  }
  return {{"from", Seconds(excerpt.start_ns)},
          {"duration_s", Seconds(excerpt.end_ns - excerpt.start_ns)},
          {"step_ends_s", std::move(step_ends)},
          {"kinds", writer.kinds()},
          {"rows", std::move(rows)}};
}

Json StackGroups(JobData& job, const Finding& finding) {
  Json groups = Json::array();
  if (finding.kind != FindingKind::kHang) return groups;
  std::vector<std::string> hosts;
  if (job.entry().hosts.size() > kMostHostsWithStacks) {
    for (const auto* ranks : {&finding.ranks, &finding.victims}) {
      for (const std::string& host : HostsOf(*ranks)) AddHost(host, kMostHostsWithStacks, hosts);
    }
  }
  TimeRange time;
  if (finding.start_ns) time.from_ns = *finding.start_ns - kClockSlackNs;
  const auto profiles = job.Profiles(hosts, time);
  const ProfileIndex index(job.report(), profiles);
  for (const HangStack& stack : HangStacks(index, finding)) {
    if (groups.size() == kMostStacks) break;
    std::vector<RankIdentity> ranks;
    ranks.reserve(stack.ranks.size());
    for (const size_t rank : stack.ranks) ranks.push_back(index.identity(rank));
    Json frames = Json::array();
    for (const Frame& frame : stack.frames)
      frames.push_back({{"name", frame.name},
                        {"file", OrNull(frame.file)},
                        {"line", frame.line > 0 ? Json(frame.line) : Json()}});
    groups.push_back({{"ranks", RankSetJson(std::move(ranks))},
                      {"odd", stack.odd},
                      {"frames", std::move(frames)}});
  }
  return groups;
}

}  // namespace

// From the origin's smallest communicator outwards, since those ranks are most like it.
std::vector<RankIdentity> PeersOf(JobData& job, const Finding& finding) {
  const JobCharts& charts = job.charts();
  const RankPlaces origins(finding.ranks);
  const auto origin = finding.ranks.empty()
                          ? charts.ranks.end()
                          : std::ranges::find(charts.ranks, finding.ranks.front());
  if (origin == charts.ranks.end()) return {};
  std::vector<const ChartCommunicator*> own;
  for (const ChartCommunicator& communicator : charts.communicators) {
    if (std::ranges::count(communicator.ranks, origin - charts.ranks.begin()) > 0)
      own.push_back(&communicator);
  }
  std::ranges::stable_sort(own, {}, &ChartCommunicator::size);
  std::vector<uint32_t> peers;
  for (const ChartCommunicator* communicator : own) {
    for (const uint32_t rank : communicator->ranks) {
      if (peers.size() < kMostPeers && !IsAmong(charts, rank, origins) &&
          std::ranges::count(peers, rank) == 0)
        peers.push_back(rank);
    }
  }
  return IdentitiesOf(charts, peers);
}

std::vector<std::string> ReadingHosts(JobData& job, const Finding& finding) {
  std::vector<std::string> hosts;
  for (const std::string& host : BlamedHosts(finding)) AddHost(host, kMostPeerHosts / 2, hosts);
  for (const RankIdentity& peer : PeersOf(job, finding)) AddHost(peer.host, kMostPeerHosts, hosts);
  return hosts;
}

Json FindingView(JobData& job, const Finding& finding, bool with_timeline) {
  const JobCharts& charts = job.charts();
  std::vector<std::string> blamed = BlamedHosts(finding);
  blamed.resize(std::min(blamed.size(), kMostReadingHosts));
  JobReport part{.findings = {finding}};
  std::ranges::copy_if(
      job.report().checks, std::back_inserter(part.checks), [&](const Check& check) {
        return std::ranges::count(blamed, check.host.empty() ? check.file : check.host) > 0;
      });
  Json parts = ReportParts(part);
  Json peers = Json::array();
  for (const RankIdentity& peer : PeersOf(job, finding)) peers.push_back(RankJson(peer));
  const Excerpt* excerpt = ExcerptOf(charts, finding);
  return {{"finding", std::move(parts["findings"][0])},
          {"checks", std::move(parts["checks"])},
          {"chain", ChainJson(charts, ChainOf(charts, finding, excerpt))},
          {"timeline",
           with_timeline && excerpt != nullptr ? TimelineJson(charts, finding, *excerpt) : Json()},
          {"stacks", StackGroups(job, finding)},
          {"peers", std::move(peers)},
          {"reading_hosts", ReadingHosts(job, finding)}};
}

}  // namespace laggard::views
