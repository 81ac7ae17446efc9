#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "model/reading.h"

namespace laggard {

// Metrics that a summary derives. They are never stored.
inline constexpr Metric kLoaded{1000};  // flag
// Taken only under load, since an idle GPU lowers them.
inline constexpr Metric kLoadedSmClockMhz{1001};
inline constexpr Metric kLoadedMemoryClockMhz{1002};
inline constexpr Metric kLoadedPcieGeneration{1003};
inline constexpr Metric kLoadedPcieWidth{1004};
inline constexpr Metric kCappedSmClockMhz{1005};  // taken only at the power cap
// A GPU's NVLinks. Those that are up, quiet and at this rate are not kept as devices.
inline constexpr Metric kNvlinksUp{1006};
inline constexpr Metric kNvlinkRateMbps{1007};
inline constexpr Metric kNvlinkBytesPerSecond{1008};  // sent, over all

// The bits of Metric::kClockReasons.
enum class ClockReason : uint8_t {
  kIdle,
  kApplicationClocks,
  kPowerCap,
  kHardwareSlowdown,
  kSyncBoost,
  kSoftwareThermal,
  kHardwareThermal,
  kPowerBrake,
};
constexpr Metric FlagOf(ClockReason reason) { return Metric(1010 + static_cast<int>(reason)); }

// A stretch of time on a host's own clock.
struct ReadingPeriod {
  int64_t from_ns = std::numeric_limits<int64_t>::min() / 4;
  int64_t to_ns = std::numeric_limits<int64_t>::max() / 4;
  bool takes_snapshots = true;
};

struct MetricSummary {
  Metric metric = {};
  uint32_t count = 0;
  double sum = 0;      // of a total, its rise
  double seconds = 0;  // over which a total rose
  double least = 0;
  double most = 0;  // of a total, its highest rise in a second
  double last = 0;
};

// One device over one period. Each accessor is empty where the metric was not read.
struct DeviceSummary {
  Device device;
  std::vector<MetricSummary> metrics;
  std::map<Property, std::string> labels;
  std::vector<NodeEvent> events;  // like ones counted together

  std::optional<double> Mean(Metric metric) const;
  std::optional<double> Least(Metric metric) const;
  std::optional<double> Most(Metric metric) const;
  std::optional<double> Last(Metric metric) const;
  uint32_t Count(Metric metric) const;
  // For totals, which need two readings.
  std::optional<double> Rise(Metric metric) const;
  std::optional<double> PerSecond(Metric metric) const;
  std::optional<double> PeakPerSecond(Metric metric) const;
  const std::string& Text(Property property) const;  // empty when unknown

 private:
  const MetricSummary* Find(Metric metric) const;
};

struct NodeSummary {
  std::vector<DeviceSummary> devices;
  // What stayed unreadable, with `device` in `devices`. A passing failure is not kept.
  std::vector<Unreadable> unreadable;
  std::set<std::string> input_kinds;
  uint64_t samples = 0;
  uint64_t earlier_events = 0;  // in pasted logs, from before the period
  bool sees_xids = false;
  bool recorded = false;  // not from snapshots alone
  std::optional<int64_t> first_ns;
  std::optional<int64_t> last_ns;

  std::vector<const DeviceSummary*> OfKind(DeviceKind kind) const;
  const DeviceSummary* Find(const Device& device) const;  // null if it is not here
  const DeviceSummary& host() const;                      // an empty one if nothing was read
};

// Reads one host's sources to their ends, and gives a summary for each period. Memory does not grow
// with their length. What they say of damage is added to `notes`.
std::vector<NodeSummary> SummariseNode(std::span<NodeSource* const> sources,
                                       std::span<const ReadingPeriod> periods,
                                       std::vector<std::string>& notes);

// True for two descriptions of one device of a host.
bool IsSameDevice(const Device& a, const Device& b);

}  // namespace laggard
