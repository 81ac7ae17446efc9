#include "diagnosis/version_audit.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "diagnosis/job_facts.h"

namespace laggard {
namespace {

constexpr std::string_view kDriver = "driver";
constexpr std::string_view kVbios = "VBIOS";
constexpr std::string_view kFirmware = "NIC firmware";
constexpr std::string_view kNetworkPlugin = "network plugin";

std::string OfModel(std::string_view what, const DeviceSummary& device) {
  const std::string& model = device.Text(Property::kModel);
  return model.empty() ? std::string(what) : fmt::format("{} of {}", what, model);
}

std::string NetworkPluginOf(const DeviceSummary& rank) {
  const std::string& libraries = rank.Text(Property::kLibraries);
  for (const std::string_view library : SplitList(libraries)) {
    if (library.starts_with("libnccl-net")) return std::string(library);
  }
  return libraries.empty() ? "" : "none";
}

bool CanCause(std::string_view name, const Finding& finding) {
  if (finding.kind == FindingKind::kStraggler)
    return finding.late_side != LateSide::kCpu && (name == kDriver || name.starts_with(kVbios));
  const bool of_nccl = name == kNcclVersionName || name == kNetworkPlugin;
  if (finding.kind == FindingKind::kHang) return of_nccl && finding.pattern == Pattern::kStalled;
  return finding.slow_operation &&
         (of_nccl || name == kDriver ||
          (name.starts_with(kFirmware) && finding.slow_operation->inter_node != false));
}

// A version is the whole host's, so it cannot explain why only some of its ranks are late.
bool CoversWholeHosts(const JobReport& job, const Finding& finding,
                      const std::vector<std::string>& hosts) {
  return finding.kind != FindingKind::kStraggler ||
         std::ranges::none_of(job.ranks, [&](const RankReport& rank) {
           return std::ranges::binary_search(hosts, rank.identity.host) &&
                  std::ranges::count(finding.ranks, rank.identity) == 0;
         });
}

}  // namespace

void ConfigurationTally::Add(const std::string& name, const std::string& value,
                             const std::string& host) {
  if (value.empty()) return;
  Holders& holders = values_[name][value];
  ++holders.count;
  if (!host.empty()) holders.hosts.insert(host);
}

std::vector<Configuration> ConfigurationTally::Finish() const {
  std::vector<Configuration> all;
  for (const auto& [name, values] : values_) {
    std::vector<std::pair<std::string, Holders>> by_count(values.begin(), values.end());
    std::ranges::stable_sort(by_count, std::greater{},
                             [](const auto& entry) { return entry.second.count; });
    for (const auto& [value, holders] : by_count) {
      all.push_back({name,
                     value,
                     {holders.hosts.begin(), holders.hosts.end()},
                     holders.count < by_count.front().second.count});
    }
  }
  return all;
}

void AuditVersions(const std::vector<HostSurvey>& hosts, JobReport& job) {
  const bool nccl_known =
      std::ranges::count(job.versions, kNcclVersionName, &Configuration::name) > 0;
  ConfigurationTally tally;
  for (const HostSurvey& host : hosts) {
    const std::string& name = host.patient.host.empty() ? host.patient.file : host.patient.host;
    for (const DeviceSummary& device : host.patient.now->devices) {
      tally.Add(std::string(kDriver), device.Text(Property::kDriverVersion), name);
      tally.Add("kernel", device.Text(Property::kKernelVersion), name);
      tally.Add(OfModel(kVbios, device), device.Text(Property::kVbiosVersion), name);
      tally.Add(OfModel(kFirmware, device), device.Text(Property::kFirmwareVersion), name);
      if (!nccl_known) tally.Add(kNcclVersionName, device.Text(Property::kNcclVersion), name);
      if (std::ranges::count(host.patient.ranks, device.device.pid, &RankIdentity::pid) > 0)
        tally.Add(std::string(kNetworkPlugin), NetworkPluginOf(device), name);
    }
  }
  std::ranges::move(tally.Finish(), std::back_inserter(job.versions));
}

void BlameVersions(const JobReport& job, Finding& finding) {
  if (finding.cause != Cause::kUnknown) return;
  const bool hang = finding.kind == FindingKind::kHang;
  const std::vector<std::string> suspects = SuspectHosts(finding);
  for (const Configuration& own : job.versions) {
    if (!CanCause(own.name, finding) || (!hang && (own.hosts != suspects || suspects.empty())))
      continue;
    const auto other = std::ranges::find_if(job.versions, [&](const Configuration& each) {
      return each.name == own.name && each.value != own.value && each.hosts != own.hosts;
    });
    // The commonest value comes first.
    if (other == job.versions.end() || (hang && &*other > &own) ||
        !CoversWholeHosts(job, finding, suspects))
      continue;
    finding.cause = Cause::kVersionMismatch;
    finding.evidence.insert(
        finding.evidence.begin(),
        fmt::format("The {} is {} on {}, and {} on {}. No reading explains the finding better.",
                    own.name == kNcclVersionName ? "NCCL version" : own.name, own.value,
                    FormatList(own.hosts, 4), other->value, FormatList(other->hosts, 4)));
    finding.advice.insert(finding.advice.begin(), fmt::format("Give {} the same {} as the others.",
                                                              FormatList(own.hosts, 4), own.name));
    return;
  }
}

}  // namespace laggard
