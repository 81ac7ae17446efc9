#include <algorithm>
#include <cmath>

#include "diagnosis/node_matching.h"
#include "diagnosis/scope.h"
#include "model/reading_names.h"
#include "views/reading_series.h"
#include "views/view_json.h"

namespace laggard::views {
namespace {

// Readings this near the job are its own: a short job may lie between two samples.
constexpr int64_t kMarginNs = 2 * kSecondNs;

std::vector<std::string> TellingHosts(JobData& job) {
  const JobReport& report = job.report();
  std::vector<std::string> hosts;
  const std::span findings =
      std::span(report.findings).first(std::min(report.findings.size(), kMostReadingHosts));
  for (const Finding& finding : findings) {
    const std::vector<std::string> blamed = BlamedHosts(finding);
    if (!blamed.empty()) AddHost(blamed.front(), kMostReadingHosts, hosts);
  }
  for (const Finding& finding : findings) {
    for (const std::string& host : ReadingHosts(job, finding))
      AddHost(host, kMostReadingHosts, hosts);
  }
  for (const Check& check : report.checks)
    AddHost(check.host.empty() ? check.file : check.host, kMostReadingHosts, hosts);
  for (const std::string& host : job.entry().hosts) AddHost(host, kMostReadingHosts, hosts);
  return hosts;
}

// Whole numbers are written without a point.
Json Short(double value) {
  const double rounded = std::abs(value) >= 100 ? std::round(value) : std::round(value * 10) / 10;
  return rounded == std::round(rounded) && std::abs(rounded) < 1e15 ? Json(std::llround(rounded))
                                                                    : Json(rounded);
}

Json DeviceJson(const DeviceSeries& own, const std::vector<const RankReport*>& ranks,
                const std::map<int64_t, int64_t>& bins) {
  const Device& device = own.device;
  const auto rank = std::ranges::find_if(ranks, [&](const RankReport* one) {
    return device.kind == DeviceKind::kGpu && IsSameGpu(one->identity.gpu, device.gpu);
  });
  Json json = {{"kind", Name(device.kind)},
               {"label", device.kind == DeviceKind::kHost ? "host" : Describe(device)},
               {"gpu", OrNull(device.gpu.index)},
               {"gpu_uuid", OrNull(device.gpu.uuid)},
               {"rank", rank == ranks.end() ? Json() : OrNull((*rank)->identity.rank)},
               {"series", Json::object()},
               {"latest", Json::object()}};
  for (const auto& [name, series] : own.series) {
    Json& values = json["series"][name];
    for (const auto& [bin, ns] : bins) {
      const std::optional<double> value = series.At(bin);
      values.push_back(value ? Short(*value) : Json());
    }
  }
  for (const auto& [name, value] : own.latest) json["latest"][name] = Short(value);
  return json;
}

Json HostJson(const std::string& name, const HostSeries& host,
              const std::vector<const RankReport*>& ranks, const std::map<int64_t, int64_t>& bins) {
  Json json = {{"host", name}, {"devices", Json::array()}, {"events", Json::array()}};
  for (const DeviceSeries& device : host.devices) {
    if (!device.latest.empty()) json["devices"].push_back(DeviceJson(device, ranks, bins));
  }
  for (const NodeEvent& event : host.events)
    json["events"].push_back({{"at", Seconds(event.time_ns)},
                              {"kind", Name(event.kind)},
                              {"code", event.code},
                              {"text", event.text}});
  return json;
}

}  // namespace

Json ReadingsView(JobData& job, std::vector<std::string> hosts, TimeRange time) {
  const JobReport& report = job.report();
  if (hosts.empty()) hosts = TellingHosts(job);
  hosts.resize(std::min(hosts.size(), kMostReadingHosts));
  if (const std::optional<TimeRange> span = SpanOf(report)) {
    if (time.from_ns == TimeRange().from_ns) time.from_ns = span->from_ns - kMarginNs;
    if (time.to_ns == TimeRange().to_ns) time.to_ns = span->to_ns + kMarginNs;
  }
  TimeRange asked = time;
  if (asked.from_ns != TimeRange().from_ns) asked.from_ns -= kClockSlackNs;
  if (asked.to_ns != TimeRange().to_ns) asked.to_ns += kClockSlackNs;

  ReadingChart chart(time, hosts.size());
  std::vector<std::vector<const RankReport*>> ranks(hosts.size());
  for (NodeEvidence& node : SortByNode(job.Readings(hosts, asked), {&report, 1})) {
    const auto wanted = std::ranges::find_if(hosts, [&](const std::string& host) {
      return node.host.empty() ? host == node.file : HostInScope({.hosts = {host}}, node.host);
    });
    if (wanted == hosts.end()) continue;
    const size_t place = wanted - hosts.begin();
    for (const RankReport& rank : report.ranks) {
      if (node.in_job && rank.identity.host == node.host) ranks[place].push_back(&rank);
    }
    for (const auto& source : node.sources)
      chart.Read(*source, place, ranks[place].empty() ? 0 : ranks[place].front()->clock_ahead_ns);
  }
  const std::map<int64_t, int64_t> bins = chart.Bins();
  Json json = {{"at", Json::array()}, {"hosts", Json::array()}};
  for (const auto& [bin, ns] : bins) json["at"].push_back(Seconds(ns));
  for (size_t i = 0; i < hosts.size(); ++i) {
    const HostSeries& host = chart.hosts()[i];
    if (!host.devices.empty() || !host.events.empty())
      json["hosts"].push_back(HostJson(hosts[i], host, ranks[i], bins));
  }
  return json;
}

}  // namespace laggard::views
