#include "diagnosis/nearest_ports.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "base/text.h"
#include "model/reading_names.h"

namespace laggard {
namespace {

constexpr size_t kMostPorts = 3;

struct NearPort {
  const Patient* host = nullptr;
  const DeviceSummary* gpu = nullptr;
  const DeviceSummary* port = nullptr;

  std::optional<double> peak_bytes_per_s() const { return port->PeakPerSecond(Metric::kSentBytes); }
};

void AddPortsOf(const RankIdentity& rank, const Patient& host, std::vector<NearPort>& ports) {
  const DeviceSummary* gpu = host.now->Find({.kind = DeviceKind::kGpu, .gpu = host.GpuOf(rank)});
  if (gpu == nullptr) return;
  for (const std::string_view name : SplitList(gpu->Text(Property::kNearPorts))) {
    const DeviceSummary* port = host.now->Find({DeviceKind::kPort, std::string(name)});
    if (port != nullptr && port->Last(Metric::kLinkUp) != 0 &&
        std::ranges::count(ports, port, &NearPort::port) == 0)
      ports.push_back({&host, gpu, port});
  }
}

std::string Sentence(const NearPort& near) {
  std::string text = fmt::format("The port next to {} on {} is {}", Describe(near.gpu->device),
                                 near.host->label(), near.port->device.name);
  const std::optional<double> rate_mbps = near.port->Last(Metric::kLinkRateMbps);
  if (rate_mbps && near.peak_bytes_per_s()) {
    text += fmt::format(", linked at {} Gb/s and never seen sending over {}",
                        Figure(*rate_mbps / 1000), Figure(*near.peak_bytes_per_s() * 8e-9));
  }
  return text + ".";
}

}  // namespace

void DescribeNearestPorts(const std::vector<HostSurvey>& hosts, Finding& finding) {
  std::vector<NearPort> ports;
  for (const HostSurvey& host : hosts) {
    for (const RankIdentity& rank : finding.slow_operation->suspect_ranks) {
      if (rank.host == host.patient.host) AddPortsOf(rank, host.patient, ports);
    }
  }
  if (ports.empty()) return;
  std::ranges::stable_sort(ports, {}, [](const NearPort& near) {
    return near.peak_bytes_per_s().value_or(std::numeric_limits<double>::infinity());
  });
  ports.resize(std::min(ports.size(), kMostPorts));
  for (const NearPort& near : ports) finding.evidence.push_back(Sentence(near));
  const std::string& name = ports.front().port->device.name;
  finding.advice.insert(
      finding.advice.begin(),
      fmt::format("Test that rail alone from {}: `ib_write_bw -d {}`", ports.front().host->label(),
                  ShellWord(name.substr(0, name.find(':')))));
}

}  // namespace laggard
