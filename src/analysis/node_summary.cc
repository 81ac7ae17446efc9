#include "analysis/node_summary.h"

#include <algorithm>

#include "model/reading_names.h"

namespace laggard {
namespace {

std::optional<double> Field(const MetricSummary* summary, double MetricSummary::* field) {
  return summary != nullptr ? std::optional(summary->*field) : std::nullopt;
}

}  // namespace

const MetricSummary* DeviceSummary::Find(Metric metric) const {
  const auto found = std::ranges::find(metrics, metric, &MetricSummary::metric);
  return found != metrics.end() ? &*found : nullptr;
}

uint32_t DeviceSummary::Count(Metric metric) const {
  const MetricSummary* summary = Find(metric);
  return summary != nullptr ? summary->count : 0;
}

std::optional<double> DeviceSummary::Mean(Metric metric) const {
  const MetricSummary* summary = Find(metric);
  return summary != nullptr ? std::optional(summary->sum / summary->count) : std::nullopt;
}

std::optional<double> DeviceSummary::Least(Metric metric) const {
  return Field(Find(metric), &MetricSummary::least);
}

std::optional<double> DeviceSummary::Most(Metric metric) const {
  return Field(Find(metric), &MetricSummary::most);
}

std::optional<double> DeviceSummary::Last(Metric metric) const {
  return Field(Find(metric), &MetricSummary::last);
}

std::optional<double> DeviceSummary::PerSecond(Metric metric) const {
  const MetricSummary* summary = Find(metric);
  if (summary == nullptr || summary->seconds <= 0) return std::nullopt;
  return summary->sum / summary->seconds;
}

std::optional<double> DeviceSummary::Rise(Metric metric) const {
  return PerSecond(metric) ? Field(Find(metric), &MetricSummary::sum) : std::nullopt;
}

std::optional<double> DeviceSummary::PeakPerSecond(Metric metric) const {
  return PerSecond(metric) ? Most(metric) : std::nullopt;
}

const std::string& DeviceSummary::Text(Property property) const {
  static const std::string kUnknown;
  const auto found = labels.find(property);
  return found != labels.end() ? found->second : kUnknown;
}

std::vector<const DeviceSummary*> NodeSummary::OfKind(DeviceKind kind) const {
  std::vector<const DeviceSummary*> found;
  for (const DeviceSummary& summary : devices) {
    if (summary.device.kind == kind) found.push_back(&summary);
  }
  return found;
}

const DeviceSummary* NodeSummary::Find(const Device& device) const {
  const auto found = std::ranges::find_if(
      devices, [&](const DeviceSummary& summary) { return IsSameDevice(summary.device, device); });
  return found != devices.end() ? &*found : nullptr;
}

const DeviceSummary& NodeSummary::host() const {
  static const DeviceSummary kUnread;
  const DeviceSummary* found = Find({DeviceKind::kHost});
  return found != nullptr ? *found : kUnread;
}

bool IsSameDevice(const Device& a, const Device& b) {
  if (a.kind != b.kind) return false;
  const bool same_gpu = a.gpu == b.gpu || IsSameGpu(a.gpu, b.gpu);
  switch (a.kind) {
    case DeviceKind::kHost:
      return true;
    case DeviceKind::kGpu:
      return same_gpu;
    case DeviceKind::kRank:
      return a.pid == b.pid;
    default:
      return a.name == b.name && a.pid == b.pid && same_gpu;
  }
}

}  // namespace laggard
