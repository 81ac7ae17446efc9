#include "agent/run_sample.h"

#include <algorithm>
#include <optional>
#include <vector>

namespace laggard {
namespace {

bool AreOfOneJob(const Process& one, const Process& other) {
  return one.job_id == other.job_id && one.slurm == other.slurm;
}

// Where a device's readings go.
struct Destination {
  std::optional<uint32_t> device;
  bool is_neighbour = false;
  std::optional<uint32_t> gpu_use;
};

}  // namespace

NodeSample SampleForRun(NodeSample sample, const RankProcess& member,
                        std::span<const RankProcess> ranks) {
  NodeSample result{.host_ns = sample.host_ns, .sees_xids = sample.sees_xids};
  const auto add = [&](Device device) {
    result.devices.push_back(std::move(device));
    return static_cast<uint32_t>(result.devices.size() - 1);
  };
  std::vector<Destination> destinations(sample.devices.size());
  for (size_t i = 0; i < sample.devices.size(); ++i) {
    Device& device = sample.devices[i];
    Destination& to = destinations[i];
    if (device.kind != DeviceKind::kRank) {
      to.device = add(std::move(device));
      continue;
    }
    const auto rank = std::ranges::find(ranks, device.pid.value_or(0), &RankProcess::pid);
    if (rank == ranks.end()) continue;
    if (rank->folder == member.folder && rank->process.host == member.process.host) {
      device.pid = rank->process.pid;
      to.device = add(std::move(device));
    } else if (!AreOfOneJob(rank->process, member.process) && rank->pid > 0) {
      to = {add({DeviceKind::kNeighbour, device.name, {}, device.pid}), true};
      if (device.gpu == Gpu()) continue;
      to.gpu_use = add({DeviceKind::kNeighbour, device.name, device.gpu, device.pid});
    }
  }

  const auto move_all = [&](auto& items, auto& moved, const auto& as_neighbour) {
    moved.reserve(items.size());
    for (auto& item : items) {
      const Destination& to = destinations[item.device];
      const std::optional<uint32_t> device = to.is_neighbour ? as_neighbour(item, to) : to.device;
      if (!device) continue;
      item.device = *device;
      moved.push_back(std::move(item));
    }
  };
  const auto nowhere = [](const auto&, const Destination&) { return std::optional<uint32_t>(); };
  move_all(sample.readings, result.readings, [](const Reading& reading, const Destination& to) {
    if (reading.metric == Metric::kGpuMemoryBytes) return to.gpu_use;
    const bool is_kept = reading.metric == Metric::kCpuTimeNs || reading.metric == Metric::kLastCpu;
    return is_kept ? to.device : std::nullopt;
  });
  move_all(sample.labels, result.labels, [](const Label& label, const Destination& to) {
    return label.property == Property::kAllowedCpus ? to.device : std::nullopt;
  });
  move_all(sample.events, result.events, nowhere);
  move_all(sample.unreadable, result.unreadable, nowhere);
  return result;
}

}  // namespace laggard
