#include "diagnosis/examination.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"

namespace laggard {
namespace {

// The ports of one host differ by design, so a port's peers are its namesakes on other hosts.
std::string GroupOf(const DeviceSummary& summary) {
  if (summary.device.kind == DeviceKind::kGpu) return summary.Text(Property::kModel);
  return summary.device.name + " " + summary.Text(Property::kModel);
}

}  // namespace

std::string Patient::label() const { return host.empty() ? "the node" : host; }

Gpu Patient::GpuOf(const RankIdentity& rank) const {
  if (rank.gpu != Gpu{} || !rank.pid) return rank.gpu;
  const DeviceSummary* process = now->Find({.kind = DeviceKind::kRank, .pid = rank.pid});
  return process != nullptr ? process->device.gpu : Gpu{};
}

std::optional<double> Norms::Quantile(const DeviceSummary& like, Statistic statistic, Metric metric,
                                      double share) const {
  const std::tuple key(like.device.kind, GroupOf(like), metric);
  auto [entry, end] = known_.equal_range(key);
  while (entry != end && entry->second.statistic != statistic) ++entry;
  if (entry == end) {
    entry = known_.emplace(key, Sorted{statistic});
    for (const NodeSummary* node : nodes_) {
      for (const DeviceSummary* peer : node->OfKind(like.device.kind)) {
        const std::optional<double> value = (peer->*statistic)(metric);
        if (value && GroupOf(*peer) == std::get<1>(key)) entry->second.values.push_back(*value);
      }
    }
    std::ranges::sort(entry->second.values);
  }
  const std::vector<double>& values = entry->second.values;
  if (values.size() < 2) return std::nullopt;
  return values[std::lround(share * static_cast<double>(values.size() - 1))];
}

std::vector<const DeviceSummary*> Examination::Ranks() const {
  std::vector<const DeviceSummary*> ranks = node().OfKind(DeviceKind::kRank);
  std::erase_if(ranks, [&](const DeviceSummary* rank) {
    return !patient.ranks.empty() && std::ranges::none_of(patient.ranks, [&](const auto& own) {
      return !own.pid || own.pid == rank->device.pid;
    });
  });
  return ranks;
}

const DeviceSummary* Examination::GpuOf(const DeviceSummary& rank) const {
  Gpu gpu = rank.device.gpu;
  for (const RankIdentity& own : patient.ranks) {
    if (own.pid == rank.device.pid && own.gpu != Gpu{}) gpu = own.gpu;
  }
  return gpu == Gpu{} ? nullptr : node().Find({.kind = DeviceKind::kGpu, .gpu = gpu});
}

const DeviceSummary* Examination::Before(const DeviceSummary& device) const {
  return patient.before != nullptr ? patient.before->Find(device.device) : nullptr;
}

std::string Examination::Setting(std::string_view name) const {
  for (const Configuration& setting : job.settings) {
    if (setting.name == name && std::ranges::binary_search(setting.hosts, patient.host))
      return setting.value;
  }
  return "";
}

bool Examination::HasUnseenGpuUsers() const {
  return node().recorded && patient.ranks.empty() && Ranks().empty() &&
         std::ranges::any_of(Gpus(), [](const DeviceSummary* gpu) {
           return gpu->Least(Metric::kUtilisationPercent) > 0 && gpu->Least(kLoaded) == 1;
         });
}

void Examination::Cover(std::string what) { AddOnce(covered, std::move(what)); }

void Examination::Remark(std::string what) { AddOnce(remarks, std::move(what)); }

std::string Examination::GpuFlag(const Gpu& gpu) {
  // An index inside a job's device cgroup is not the administrator's.
  const std::string name = !gpu.pci_address.empty() ? gpu.pci_address
                           : !gpu.uuid.empty()      ? gpu.uuid
                           : gpu.index              ? std::to_string(*gpu.index)
                                                    : "";
  return name.empty() ? "" : "-i " + ShellWord(name) + " ";
}

void AddOnce(std::vector<std::string>& items, std::string item) {
  if (std::ranges::find(items, item) == items.end()) items.push_back(std::move(item));
}

std::string Figure(double value) {
  if (value >= 9.95 || value == std::round(value))
    return FormatCount(static_cast<uint64_t>(std::clamp(std::round(value), 0.0, 1e19)));
  return fmt::format("{:.1f}", value);
}

}  // namespace laggard
