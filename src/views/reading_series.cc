#include "views/reading_series.h"

#include <algorithm>
#include <array>
#include <utility>

#include "analysis/node_summary.h"
#include "model/reading_names.h"

namespace laggard::views {
namespace {

using Join = ReadingSeries::Join;

constexpr size_t kMostBins = 200;
constexpr size_t kMostEvents = 100;
constexpr size_t kMostDevices = 64;

enum class Form : uint8_t {
  kLevel,
  kCount,        // a total, of which the rise is shown
  kShareOfTime,  // a total of nanoseconds, as a percentage of the time that passed
  kShareOfCpus,  // the same, over all CPUs
};

struct Shown {
  Metric metric;
  std::string_view name;
  Form form = Form::kLevel;
  double scale = 1;
};

constexpr auto kShown = std::to_array<Shown>({
    {Metric::kSmClockMhz, "sm_clock_mhz"},
    {Metric::kTemperatureC, "temperature_c"},
    {Metric::kPowerMw, "power_w", Form::kLevel, 1e-3},
    {Metric::kPowerLimitMw, "power_limit_w", Form::kLevel, 1e-3},
    {Metric::kUtilisationPercent, "utilisation_percent"},
    {Metric::kCorrectedErrors, "memory_errors", Form::kCount},
    {Metric::kUncorrectedErrors, "memory_errors", Form::kCount},
    {Metric::kPcieReplays, "link_errors", Form::kCount},
    {Metric::kLinkErrors, "link_errors", Form::kCount},
    {Metric::kLinkDowns, "link_errors", Form::kCount},
    {Metric::kLinkRecoveries, "link_errors", Form::kCount},
    {Metric::kRetransmissions, "retransmissions", Form::kCount},
    {Metric::kCpuTimeNs, "cpu_percent", Form::kShareOfCpus},
    {Metric::kCpuPressureNs, "cpu_pressure_percent", Form::kShareOfTime},
    {Metric::kMemoryPressureNs, "memory_pressure_percent", Form::kShareOfTime},
    {Metric::kIoPressureNs, "io_pressure_percent", Form::kShareOfTime},
});

constexpr auto kThrottles = std::to_array<std::pair<ClockReason, std::string_view>>({
    {ClockReason::kPowerCap, "throttle_power_cap"},
    {ClockReason::kSoftwareThermal, "throttle_thermal"},
    {ClockReason::kHardwareThermal, "throttle_thermal"},
    {ClockReason::kPowerBrake, "throttle_power_brake"},
    {ClockReason::kHardwareSlowdown, "throttle_hardware"},
    {ClockReason::kApplicationClocks, "throttle_clock_setting"},
});

// The place in `devices` of the one under which a device's readings are shown.
std::optional<size_t> OwnerOf(Device device, std::vector<DeviceSeries>& devices) {
  if (device.kind == DeviceKind::kNvlink) device = {.kind = DeviceKind::kGpu, .gpu = device.gpu};
  if (device.kind != DeviceKind::kHost && device.kind != DeviceKind::kGpu &&
      device.kind != DeviceKind::kPort)
    return std::nullopt;
  const auto own = std::ranges::find_if(devices, [&](const DeviceSeries& known) {
    return known.device == device ||
           (known.device.kind == DeviceKind::kGpu && device.kind == DeviceKind::kGpu &&
            IsSameGpu(known.device.gpu, device.gpu));
  });
  if (own != devices.end()) return own - devices.begin();
  if (devices.size() == kMostDevices) return std::nullopt;
  devices.push_back({std::move(device)});
  return devices.size() - 1;
}

// Turns one source's samples into values. It remembers the totals, to show their rise.
class SampleReader {
 public:
  explicit SampleReader(HostSeries& host) : host_(host) {}

  // `bin` is empty for a sample without a time.
  void Add(const NodeSample& sample, std::optional<int64_t> bin) {
    if (sample.devices != devices_) PlaceDevices(sample.devices);
    for (const Reading& reading : sample.readings) {
      if (reading.metric == Metric::kCpuCount) cpus_ = reading.value;
    }
    std::map<std::pair<size_t, std::string_view>, double> sums;
    for (const Reading& reading : sample.readings) {
      if (reading.device >= places_.size() || !places_[reading.device].owner) continue;
      const size_t owner = *places_[reading.device].owner;
      const auto put = [&](std::string_view name, Join join, double value) {
        if (bin) host_.devices[owner].series.try_emplace(name, join).first->second.Add(*bin, value);
      };
      if (reading.metric == Metric::kClockReasons) {
        for (const auto& [reason, name] : kThrottles) {
          const auto flag = static_cast<double>((reading.value >> static_cast<int>(reason)) & 1);
          put(name, Join::kLargest, flag);
          sums[{owner, name}] = std::max(sums[{owner, name}], flag);
        }
      }
      const auto* shown = std::ranges::find(kShown, reading.metric, &Shown::metric);
      if (shown == kShown.end()) continue;
      const std::optional<double> value = ValueOf(*shown, reading, sample.host_ns);
      if (value) put(shown->name, shown->form == Form::kCount ? Join::kSum : Join::kMean, *value);
      if (value || shown->form == Form::kCount)
        sums[{owner, shown->name}] += shown->form == Form::kCount ? reading.value : *value;
    }
    for (const auto& [key, value] : sums) host_.devices[key.first].latest[key.second] = value;
  }

 private:
  struct Place {
    std::optional<size_t> owner;
    size_t counter = 0;  // the same for one device in all samples
  };
  struct Total {
    int64_t ns = 0;
    int64_t value = 0;
  };

  void PlaceDevices(const std::vector<Device>& devices) {
    devices_ = devices;
    places_.clear();
    for (const Device& device : devices) {
      Place& place = places_.emplace_back(OwnerOf(device, host_.devices));
      if (!place.owner) continue;
      place.counter =
          counters_.try_emplace({*place.owner, device.name}, counters_.size()).first->second;
    }
  }

  std::optional<double> ValueOf(const Shown& shown, const Reading& reading, int64_t ns) {
    if (shown.form == Form::kLevel) return reading.value * shown.scale;
    const auto [entry, added] =
        totals_.try_emplace({places_[reading.device].counter, reading.metric});
    const Total before = std::exchange(entry->second, {ns, reading.value});
    if (added || ns <= before.ns || reading.value < before.value) return std::nullopt;
    const double rise = static_cast<double>(reading.value) - before.value;
    if (shown.form == Form::kCount) return rise;
    if (shown.form == Form::kShareOfCpus && cpus_ <= 0) return std::nullopt;
    return std::min(100.0,
                    100 * rise / (ns - before.ns) / (shown.form == Form::kShareOfCpus ? cpus_ : 1));
  }

  HostSeries& host_;
  std::vector<Device> devices_;  // of the last sample
  std::vector<Place> places_;
  std::map<std::pair<size_t, std::string>, size_t> counters_;
  std::map<std::pair<size_t, Metric>, Total> totals_;
  int64_t cpus_ = 0;
};

}  // namespace

void ReadingSeries::AddTo(Cell& cell, const Cell& more) const {
  cell.value = join_ == Join::kLargest ? std::max(cell.value, more.value) : cell.value + more.value;
  cell.count += more.count;
}

void ReadingSeries::Add(int64_t bin, double value) { AddTo(cells_[bin], {value, 1}); }

void ReadingSeries::Halve() {
  for (const auto& [bin, cell] : std::exchange(cells_, {})) AddTo(cells_[bin / 2], cell);
}

std::optional<double> ReadingSeries::At(int64_t bin) const {
  const auto cell = cells_.find(bin);
  if (cell == cells_.end()) return std::nullopt;
  return join_ == Join::kMean ? cell->second.value / cell->second.count : cell->second.value;
}

int64_t ReadingChart::BinAt(int64_t ns) {
  const auto cover = [&](int64_t bin, TimeRange time) {
    TimeRange& own = bins_.try_emplace(bin, time).first->second;
    own = {std::min(own.from_ns, time.from_ns), std::max(own.to_ns, time.to_ns)};
  };
  cover(ns >> shift_, {ns, ns});
  for (; bins_.size() > kMostBins; ++shift_) {
    for (const auto& [bin, time] : std::exchange(bins_, {})) cover(bin / 2, time);
    for (HostSeries& host : hosts_) {
      for (DeviceSeries& device : host.devices) {
        for (auto& [name, series] : device.series) series.Halve();
      }
    }
  }
  return ns >> shift_;
}

void ReadingChart::Read(NodeSource& source, size_t host, int64_t ahead_ns) {
  SampleReader reader(hosts_[host]);
  std::vector<std::string> notes;  // the report has them
  for (NodeSample sample; source.Next(sample, notes); notes.clear()) {
    const bool timed = !source.node().snapshot && sample.host_ns > std::max<int64_t>(0, ahead_ns);
    const int64_t ns = sample.host_ns - ahead_ns;
    if (timed && ns > time_.to_ns) break;
    if (timed && ns < time_.from_ns) continue;
    reader.Add(sample, timed ? std::optional(BinAt(ns)) : std::nullopt);
    for (NodeEvent& event : sample.events) {
      if (event.time_ns) *event.time_ns -= ahead_ns;
      if (hosts_[host].events.size() < kMostEvents) hosts_[host].events.push_back(std::move(event));
    }
  }
}

std::map<int64_t, int64_t> ReadingChart::Bins() const {
  std::map<int64_t, int64_t> middles_ns;
  for (const auto& [bin, time] : bins_) middles_ns[bin] = time.from_ns / 2 + time.to_ns / 2;
  return middles_ns;
}

}  // namespace laggard::views
