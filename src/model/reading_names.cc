#include "model/reading_names.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace laggard {
namespace {

struct MetricInfo {
  Metric metric;
  std::string_view name;
  bool total = false;
};

using enum Metric;

// In the order of their numbers.
constexpr auto kMetrics = std::to_array<MetricInfo>({
    {kSmClockMhz, "sm_clock_mhz"},
    {kMaxSmClockMhz, "max_sm_clock_mhz"},
    {kMemoryClockMhz, "memory_clock_mhz"},
    {kClockReasons, "clock_reasons"},
    {kUtilisationPercent, "utilisation_percent"},
    {kTemperatureC, "temperature_c"},
    {kMemoryTemperatureC, "memory_temperature_c"},
    {kPowerMw, "power_mw"},
    {kPowerLimitMw, "power_limit_mw"},
    {kDefaultPowerLimitMw, "default_power_limit_mw"},
    {kPowerCapNs, "power_cap_ns", true},
    {kSoftwareThermalNs, "software_thermal_ns", true},
    {kHardwareThermalNs, "hardware_thermal_ns", true},
    {kPowerBrakeNs, "power_brake_ns", true},
    {kCorrectedErrors, "corrected_errors", true},
    {kUncorrectedErrors, "uncorrected_errors", true},
    {kRemapPending, "remap_pending"},
    {kRemapFailed, "remap_failed"},
    {kRemappedRows, "remapped_rows"},
    {kRecoveryAction, "recovery_action"},
    {kFabricFailed, "fabric_failed"},
    {kQueryNs, "query_ns"},
    {kNvlinkPeers, "nvlink_peers"},
    {kPcieGeneration, "pcie_generation"},
    {kPcieWidth, "pcie_width"},
    {kMaxPcieGeneration, "max_pcie_generation"},
    {kMaxPcieWidth, "max_pcie_width"},
    {kPcieReplays, "pcie_replays", true},
    {kNumaNode, "numa_node"},
    {kLinkUp, "link_up"},
    {kLinkRateMbps, "link_rate_mbps"},
    {kSentBytes, "sent_bytes", true},
    {kReceivedBytes, "received_bytes", true},
    {kLinkDowns, "link_downs", true},
    {kLinkRecoveries, "link_recoveries", true},
    {kLinkErrors, "link_errors", true},
    {kRetransmissions, "retransmissions", true},
    {kDiscards, "discards", true},
    {kSendWaitTicks, "send_wait_ticks", true},
    {kCongestionNotices, "congestion_notices", true},
    {kLinkTraining, "link_training"},
    {kCpuTimeNs, "cpu_time_ns", true},
    {kCpuCount, "cpu_count"},
    {kNumaNodeCount, "numa_node_count"},
    {kCpuPressureNs, "cpu_pressure_ns", true},
    {kMemoryPressureNs, "memory_pressure_ns", true},
    {kIoPressureNs, "io_pressure_ns", true},
    {kAvailableMemoryBytes, "available_memory_bytes"},
    {kRunQueueWaitNs, "run_queue_wait_ns", true},
    {kWorkerCount, "worker_count"},
    {kWorkerCpuTimeNs, "worker_cpu_time_ns", true},
    {kWorkerRunQueueWaitNs, "worker_run_queue_wait_ns", true},
    {kQuotaMilliCpus, "quota_milli_cpus"},
    {kQuotaPeriods, "quota_periods", true},
    {kThrottledPeriods, "throttled_periods", true},
    {kThrottledNs, "throttled_ns", true},
    {kMajorFaults, "major_faults", true},
    {kReadBytes, "read_bytes", true},
    {kInDiskWait, "in_disk_wait"},
    {kLastCpu, "last_cpu"},
    {kGpuMemoryBytes, "gpu_memory_bytes"},
    {kVisibleGpus, "visible_gpus"},
});

MetricInfo InfoOn(Metric metric) {
  const auto* found = std::ranges::lower_bound(kMetrics, metric, {}, &MetricInfo::metric);
  return found != kMetrics.end() && found->metric == metric ? *found : MetricInfo{metric};
}

template <typename Enum>
std::string_view NameAt(Enum number, std::initializer_list<std::string_view> names) {
  const auto index = static_cast<size_t>(number);
  return index < names.size() ? names.begin()[index] : "";
}

}  // namespace

std::string_view Name(Metric metric) { return InfoOn(metric).name; }
bool IsTotal(Metric metric) { return InfoOn(metric).total; }

std::string_view Name(Property property) {
  return NameAt(property, {"model",        "serial",        "driver_version", "kernel_version",
                           "architecture", "switch_path",   "vbios_version",  "firmware_version",
                           "near_cpus",    "near_ports",    "link_layer",     "interfaces",
                           "allowed_cpus", "memory_nodes",  "user",           "cgroup",
                           "libraries",    "nccl_version",  "network",        "channel_paths",
                           "ports_in_use", "gpudirect_off", "node_count"});
}

std::string_view Name(DeviceKind kind) {
  return NameAt(kind, {"host", "gpu", "nvlink", "port", "interface", "rank", "neighbour"});
}

std::string_view Name(NodeEventKind kind) {
  return NameAt(kind, {"xid", "switch_error", "link_down", "fabric_manager_failure",
                       "out_of_memory_kill", "gpu_lost"});
}

std::string DescribeGpu(const Gpu& gpu) {
  if (gpu.index) return fmt::format("GPU {}", *gpu.index);
  if (!gpu.pci_address.empty()) return "GPU " + gpu.pci_address;
  return gpu.uuid.empty() ? "a GPU" : gpu.uuid;
}

std::string Describe(const Device& device) {
  switch (device.kind) {
    case DeviceKind::kGpu:
      return DescribeGpu(device.gpu);
    case DeviceKind::kNvlink:
      return fmt::format("NVLink {} of {}", device.name, DescribeGpu(device.gpu));
    case DeviceKind::kPort:
      return "port " + device.name;
    case DeviceKind::kInterface:
      return "interface " + device.name;
    case DeviceKind::kRank:
    case DeviceKind::kNeighbour:
      return fmt::format("process {}{}", device.pid.value_or(0),
                         device.name.empty() ? "" : " (" + device.name + ")");
    default:
      return "the host";
  }
}

bool IsSameGpu(const Gpu& a, const Gpu& b) {
  // Masked captures give all GPUs one UUID, so addresses that differ settle it.
  const bool both_placed = !a.pci_address.empty() && !b.pci_address.empty();
  if (both_placed && a.pci_address != b.pci_address) return false;
  if (!a.uuid.empty() && !b.uuid.empty()) return a.uuid == b.uuid;
  return both_placed || (a.index && a.index == b.index);
}

}  // namespace laggard
