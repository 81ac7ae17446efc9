#include "diagnosis/slow_findings.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "analysis/statistics.h"
#include "base/text.h"

namespace laggard {
namespace {

double AlgbwGbs(const Traffic& traffic, double transfer_s) {
  return traffic.bytes / transfer_s / 1e9;
}

double BusFactor(const Traffic& traffic, const JobLayout& layout) {
  return BusBandwidthFactor(traffic.function, layout.communicators()[traffic.communicator].size);
}

SlowOperation OperationOf(const Slowdown& slowdown, const JobLayout& layout) {
  const auto& [traffic, episode, from_start] = slowdown.parts.front();
  const double algbw_gbs = AlgbwGbs(*traffic, episode.normal_s * episode.time_ratio);
  std::set<uint64_t> communicators;
  for (const Slowdown::Part& part : slowdown.parts)
    communicators.insert(layout.communicators()[part.traffic->communicator].id);
  return {.communicator = layout.communicators()[traffic->communicator].id,
          .collective = std::string(Name(traffic->function)),
          .bytes = traffic->bytes,
          .bandwidth_drop = 1 - 1 / episode.time_ratio,
          .time_ratio = episode.time_ratio,
          .worst_bandwidth_drop = 1 - 1 / episode.worst_time_ratio,
          .worst_time_ratio = episode.worst_time_ratio,
          .algbw_gbs = algbw_gbs,
          .busbw_gbs = algbw_gbs * BusFactor(*traffic, layout),
          .normal_busbw_gbs = algbw_gbs * BusFactor(*traffic, layout) * episode.time_ratio,
          .inter_node = CrossesHosts(*traffic, layout),
          .suspect_hosts = slowdown.suspect_hosts,
          .communicators = {communicators.begin(), communicators.end()}};
}

// The replay prices an episode where there is a timeline and each transfer has a node of its own.
void Price(const Slowdown& slowdown, const JobFacts& job, Finding& finding) {
  double lost_s = 0;
  for (const Slowdown::Part& part : slowdown.parts) lost_s += part.episode.lost_s;
  finding.cost_is_bound = lost_s == 0;
  if (finding.cost_is_bound) {
    std::map<uint32_t, double> extra_by_communicator_s;
    for (const Slowdown::Part& part : slowdown.parts) {
      lost_s = std::max(
          lost_s, extra_by_communicator_s[part.traffic->communicator] += part.episode.extra_s);
    }
  }
  const double span_s = ToSeconds(slowdown.end_ns - slowdown.start_ns);
  lost_s = std::min(lost_s, span_s * finding.slow_operation->bandwidth_drop);
  finding.speedup_if_fixed = span_s / (span_s - lost_s);
  finding.gpu_hours_lost = job.GpuHours(lost_s);
}

std::vector<std::string> AdviceOn(const SlowOperation& slow, const JobFacts& job) {
  const std::string where =
      slow.suspect_hosts.empty() ? "each host" : FormatList(slow.suspect_hosts);
  std::vector<std::string> advice;
  if (slow.inter_node != true) {
    advice.push_back(
        fmt::format("Check the NVLink and PCIe links on {}: `nvidia-smi nvlink --status`",
                    job.hosts == 1 ? "the host" : where));
  }
  if (slow.inter_node != false) {
    advice.push_back(
        fmt::format("Check the rate and error counters of the network ports on {}{}.", where,
                    slow.suspect_hosts.empty() ? ", and whether other jobs load the fabric" : ""));
  }
  return advice;
}

}  // namespace

Finding SlowFinding(const Slowdown& slowdown, const JobLayout& layout, const JobFacts& job) {
  const Slowdown::Part& lead = slowdown.parts.front();
  const SlowOperation slow = OperationOf(slowdown, layout);
  Finding finding{.kind = FindingKind::kSlowCollective,
                  .pattern = lead.from_start ? Pattern::kSlowFromStart : Pattern::kDrop,
                  .start_ns = slowdown.start_ns,
                  .end_ns = slowdown.end_ns,
                  .from_start = lead.from_start,
                  .advice = AdviceOn(slow, job),
                  .slow_operation = slow};
  const std::string_view reach = !slow.inter_node   ? ""
                                 : *slow.inter_node ? " between hosts"
                                                    : " within a host";
  finding.summary = fmt::format("{} of {}{} runs at {} less bandwidth than {}.", slow.collective,
                                FormatBytes(slow.bytes), reach, FormatPercent(slow.bandwidth_drop),
                                lead.from_start ? "on like communicators" : "before");
  finding.evidence = {
      fmt::format("With all waiting left out, bus bandwidth is {:.1f} GB/s against {:.1f}, over "
                  "{}: {:.2f}x the time, at worst {:.2f}x.",
                  slow.busbw_gbs, slow.normal_busbw_gbs, Plural(lead.episode.transfers, "transfer"),
                  slow.time_ratio, slow.worst_time_ratio)};
  if (slow.communicators.size() > 1)
    finding.evidence.push_back(fmt::format("{} are slow at the same time.",
                                           Plural(slow.communicators.size(), "communicator")));
  if (!slow.suspect_hosts.empty()) {
    finding.evidence.push_back(
        fmt::format("All of the slow traffic passes through {}.", FormatList(slow.suspect_hosts)));
  }
  if (lead.traffic->partial) {
    finding.confidence = Confidence::kLow;
    finding.summary.insert(finding.summary.size() - 1, ", or waits for a rank that left no record");
    finding.advice.insert(finding.advice.begin(),
                          "Record every rank first: one that is missing here may simply be late.");
  }
  job.AdviseFollowingTheNode(finding);
  Price(slowdown, job, finding);
  return finding;
}

std::vector<Bandwidth> Bandwidths(const BandwidthWatch& watch, const JobLayout& layout) {
  struct Row {
    const Traffic* traffic = nullptr;
    uint64_t count = 0;
    std::vector<double> transfers_s;
  };
  std::map<std::tuple<uint64_t, Function, uint64_t, std::optional<bool>>, Row> rows;
  for (const Traffic& traffic : watch.traffic()) {
    if (traffic.partial) continue;
    Row& row = rows[{layout.communicators()[traffic.communicator].id, traffic.function,
                     traffic.bytes, CrossesHosts(traffic, layout)}];
    row.traffic = &traffic;
    row.count += traffic.series.all().count();
    row.transfers_s.push_back(traffic.series.all().Median());
  }
  std::vector<Bandwidth> bandwidths;
  for (auto& [key, row] : rows) {
    const auto& [id, function, bytes, inter_node] = key;
    const double algbw_gbs = AlgbwGbs(*row.traffic, MedianInPlace(row.transfers_s));
    bandwidths.push_back({id, std::string(Name(function)), bytes,
                          layout.communicators()[row.traffic->communicator].size, inter_node,
                          row.count, algbw_gbs, algbw_gbs * BusFactor(*row.traffic, layout)});
  }
  return bandwidths;
}

}  // namespace laggard
