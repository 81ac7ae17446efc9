#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/text.h"
#include "model/reading_names.h"
#include "report/bundle_parts.h"
#include "report/text_layout.h"

namespace laggard {
namespace {

// All that the bundle's sources say of one device of a suspect host. The latest value stays.
struct DeviceFacts {
  std::string host;
  Device device;
  std::map<Property, std::string> labels;
  std::map<Metric, int64_t> readings;
};

bool IsSameDevice(const DeviceFacts& facts, const std::string& host, const Device& device) {
  if (facts.host != host && !facts.host.empty() && !host.empty()) return false;
  return facts.device.kind == device.kind && facts.device.name == device.name &&
         (device.kind != DeviceKind::kGpu || IsSameGpu(facts.device.gpu, device.gpu));
}

void Absorb(const NodeSample& sample, uint32_t index, DeviceFacts& facts) {
  const Gpu& seen = sample.devices[index].gpu;
  Gpu& gpu = facts.device.gpu;
  if (!gpu.index) gpu.index = seen.index;
  if (gpu.uuid.empty()) gpu.uuid = seen.uuid;
  if (gpu.pci_address.empty()) gpu.pci_address = seen.pci_address;
  for (const auto& [device, property, text] : sample.labels) {
    if (device == index) facts.labels[property] = text;
  }
  for (const auto& [device, metric, value] : sample.readings) {
    if (device == index) facts.readings[metric] = value;
  }
}

DeviceFacts FactsOf(const Bundle& bundle, const std::string& host, const Device& device) {
  DeviceFacts facts{host, device};
  for (const BundleSource& evidence : bundle.nodes) {
    if (evidence.is_peer) continue;
    for (const NodeSample& sample : evidence.samples) {
      for (uint32_t index = 0; index < sample.devices.size(); ++index) {
        if (IsSameDevice(facts, evidence.node.host, sample.devices[index])) {
          Absorb(sample, index, facts);
        }
      }
    }
  }
  return facts;
}

std::string Joined(const std::vector<std::string>& parts) {
  return fmt::to_string(fmt::join(parts, ", "));
}

std::string Identity(const DeviceFacts& facts) {
  const Device& device = facts.device;
  std::vector<std::string> parts;
  if (device.kind == DeviceKind::kHost) {
    parts.push_back(facts.host.empty() ? "not named in the input" : facts.host);
  } else {
    parts.push_back(Describe(device) + (facts.host.empty() ? "" : " on " + facts.host));
  }
  for (const auto& [property, name] :
       {std::pair(Property::kModel, ""), std::pair(Property::kSerial, "serial "),
        std::pair(Property::kVbiosVersion, "VBIOS "),
        std::pair(Property::kFirmwareVersion, "firmware "), std::pair(Property::kLinkLayer, ""),
        std::pair(Property::kDriverVersion, "driver "),
        std::pair(Property::kKernelVersion, "kernel ")}) {
    if (facts.labels.contains(property)) parts.push_back(name + facts.labels.at(property));
  }
  if (!device.gpu.uuid.empty()) parts.push_back("UUID " + device.gpu.uuid);
  if (!device.gpu.pci_address.empty()) parts.push_back("PCI address " + device.gpu.pci_address);
  const auto& readings = facts.readings;
  if (readings.contains(Metric::kPcieGeneration) && readings.contains(Metric::kPcieWidth)) {
    parts.push_back(fmt::format("last seen at PCIe Gen{} x{}", readings.at(Metric::kPcieGeneration),
                                readings.at(Metric::kPcieWidth)));
  }
  if (device.kind == DeviceKind::kPort && readings.contains(Metric::kLinkUp)) {
    parts.emplace_back(readings.at(Metric::kLinkUp) != 0 ? "up" : "down");
  }
  if (device.kind == DeviceKind::kPort && readings.contains(Metric::kLinkRateMbps)) {
    parts.push_back(fmt::format("{:g} Gb/s", readings.at(Metric::kLinkRateMbps) / 1e3));
  }
  return Joined(parts);
}

std::vector<std::string> GpuLines(const Bundle& bundle, const Finding& finding) {
  std::vector<RankIdentity> gpus = finding.ranks;
  if (finding.slow_operation) gpus = finding.slow_operation->suspect_ranks;
  if (finding.node) {
    for (const Gpu& gpu : finding.node->gpus)
      gpus.push_back({.host = finding.node->host, .gpu = gpu});
  }
  std::vector<std::string> lines;
  for (const RankIdentity& rank : gpus) {
    if (rank.gpu == Gpu{} || std::ranges::count(bundle.hosts, rank.host) == 0) continue;
    std::string line = Identity(FactsOf(bundle, rank.host, {DeviceKind::kGpu, "", rank.gpu}));
    if (std::ranges::count(lines, line) == 0) lines.push_back(std::move(line));
  }
  return lines;
}

// The ports that the finding names. Its words name an NVLink, which has no identity of its own.
std::vector<std::string> PortLines(const Bundle& bundle, const Finding& finding) {
  const std::string words = finding.summary + " " + Joined(finding.evidence);
  std::set<std::pair<std::string, std::string>> ports;
  for (const BundleSource& evidence : bundle.nodes) {
    for (const NodeSample& sample : evidence.samples) {
      for (const Device& device : sample.devices) {
        if (evidence.is_peer || device.kind != DeviceKind::kPort) continue;
        if (words.find(device.name) != std::string::npos)
          ports.emplace(evidence.node.host, device.name);
      }
    }
  }
  std::vector<std::string> lines;
  lines.reserve(ports.size());
  for (const auto& [host, name] : ports) {
    lines.push_back(Identity(FactsOf(bundle, host, {DeviceKind::kPort, name})));
  }
  return lines;
}

std::string When(const Finding& finding) {
  if (!finding.start_ns) return "not known: the input gives no time";
  return UtcTime(*finding.start_ns) +
         (finding.end_ns ? ", last seen " + UtcTime(*finding.end_ns) : "");
}

std::string Cost(const Finding& finding) {
  const std::string_view bound = finding.cost_is_bound ? "at most " : "";
  std::vector<std::string> parts;
  if (finding.speedup_if_fixed) {
    parts.push_back(fmt::format("the job would be {}{:.2f}x faster without it", bound,
                                *finding.speedup_if_fixed));
  }
  if (finding.gpu_hours_lost) {
    parts.push_back(fmt::format("{}{} of GPU time lost", bound,
                                FormatDuration(*finding.gpu_hours_lost * 3600)));
  }
  return parts.empty() ? "not measured" : Joined(parts);
}

}  // namespace

std::string BundleNote(const Bundle& bundle, const std::vector<TarMember>& files, bool redacted,
                       const TextFilter& shown) {
  const JobReport& job = bundle.job;
  const Finding& finding = job.findings.front();
  TextLayout layout;
  const auto add = [&](std::string_view label, const std::vector<std::string>& lines) {
    for (const std::string& line : lines) layout.Entry(std::exchange(label, ""), shown(line));
  };
  layout.Paragraph(fmt::format("Evidence from Laggard for finding {}{}{}", finding.id,
                               job.id ? shown(" of job " + *job.id) : "",
                               job.simulated ? " (a simulated job)" : ""));
  layout.BlankLine();
  add("What", {finding.summary});
  layout.Entry("Cause", Name(finding.cause));
  layout.Entry("Since", When(finding));
  layout.Entry("Cost", Cost(finding));
  std::vector<std::string> lines;
  lines.reserve(bundle.hosts.size());
  for (const std::string& host : bundle.hosts) lines.push_back(Identity(FactsOf(bundle, host, {})));
  add("Host", lines);
  add("GPU", GpuLines(bundle, finding));
  add("Link", PortLines(bundle, finding));
  lines.clear();
  for (const auto& [name, value, hosts, odd] : job.versions) {
    if (std::ranges::find_first_of(hosts, bundle.hosts) == hosts.end()) continue;
    lines.push_back(fmt::format("{} {}{}", name, value, odd ? " (most hosts have another)" : ""));
  }
  if (!lines.empty()) add("Versions", {Joined(lines)});
  add("Evidence", finding.evidence);
  lines.clear();
  for (const std::string& host : bundle.hosts) {
    std::vector<std::string> results;
    for (const Check& check : job.checks) {
      if (check.host != host) continue;
      results.push_back(fmt::format("{} {}", Name(check.name), Name(check.status)));
    }
    if (!results.empty()) lines.push_back((host.empty() ? "" : host + ": ") + Joined(results));
  }
  add("Checks", lines);
  if (!bundle.peer.empty()) add("Peer", {bundle.peer + " has no finding; compare with its rows."});
  add("Note", bundle.notes);

  layout.BlankLine();
  lines.clear();
  for (const TarMember& file : files) lines.push_back(file.name);
  layout.Entry("Files", Joined(lines));
  if (files.size() > 1) {
    layout.Entry("", "A column's name ends with its unit, and with _total for a counter.");
  }
  if (redacted) layout.Entry("", "Private names are replaced by aliases in square brackets.");
  return layout.page();
}

}  // namespace laggard
