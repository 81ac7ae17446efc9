// Folds a host's samples into the summaries of node_summary.h.

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <utility>

#include "analysis/node_summary.h"
#include "base/hash.h"
#include "base/time.h"
#include "model/reading_names.h"

namespace laggard {
namespace {

// Costly readings are taken rarely, so a short period may have to borrow the nearest.
constexpr int64_t kFarthestBorrowedNs = 60 * kSecondNs;
// A fault is logged a little before or after the job notices it.
constexpr int64_t kEventSlackNs = 60 * kSecondNs;
// Under a lighter load a healthy GPU lowers its clocks and its PCIe link.
constexpr double kLoadedPercent = 50;
constexpr uint64_t kRarestReading = 30;  // once in so many samples
constexpr size_t kMostEventsOfDevice = 32;
constexpr size_t kMostDevices = 20'000;

int64_t DistanceNs(const ReadingPeriod& period, int64_t ns) {
  return std::max({period.from_ns - ns, ns - period.to_ns, int64_t{0}});
}

struct Cell {
  MetricSummary summary;
  int64_t borrowed_from_ns = kFarthestBorrowedNs;  // 0 once it has a reading of its own

  void AddGauge(double value, int64_t distance_ns) {
    if (distance_ns > borrowed_from_ns) return;
    if (std::exchange(borrowed_from_ns, distance_ns) > 0) summary = {.least = value, .most = value};
    ++summary.count;
    summary.sum += value;
    summary.least = std::min(summary.least, value);
    summary.most = std::max(summary.most, value);
    summary.last = value;
  }
};

struct Column {
  Metric metric = {};
  bool total = false;
  std::optional<std::pair<int64_t, int64_t>> previous;  // time and value, in this source
  std::vector<Cell> cells;                              // by period
};

struct Slot {
  Device device;
  std::map<Property, std::string> labels;
  std::vector<Column> columns;
  std::optional<bool> loaded;
  std::optional<bool> capped;
  bool was_idle = false;  // in the sample before, so that its clocks may still be rising
};

// When one thing was unreadable within one period.
struct Failures {
  uint64_t count = 0;
  int64_t first_ns = 0;
  int64_t last_ns = 0;
  bool in_snapshot = false;
};

struct Tally {
  NodeSummary summary;
  std::map<uint32_t, std::vector<NodeEvent>> events;  // by slot
  std::map<std::tuple<uint32_t, CheckName, std::string>, Failures> failures;
  std::map<std::pair<uint32_t, Property>, std::string> labels;  // as they were at its end
  std::vector<bool> seen;                                       // by slot
};

void FillIn(Gpu& known, const Gpu& more) {
  if (!known.index) known.index = more.index;
  if (known.uuid.empty()) known.uuid = more.uuid;
  if (known.pci_address.empty()) known.pci_address = more.pci_address;
}

void AddEvent(std::vector<NodeEvent>& events, const NodeEvent& event) {
  const auto like = std::ranges::find_if(events, [&](const NodeEvent& other) {
    return other.kind == event.kind && other.code == event.code;
  });
  if (like != events.end()) {
    like->count += event.count;
    like->fatal |= event.fatal;
  } else if (events.size() < kMostEventsOfDevice) {
    events.push_back(event);
  }
}

void Set(DeviceSummary& device, Metric metric, double value) {
  device.metrics.push_back({metric, 1, value, 0, value, value, value});
}

bool IsUnremarkable(const DeviceSummary& link, double top_rate_mbps) {
  const auto rose = [&](Metric metric) {
    return link.Rise(metric).value_or(link.Last(metric).value_or(0)) > 0;
  };
  return link.Least(Metric::kLinkUp).value_or(1) > 0 && link.events.empty() &&
         link.Least(Metric::kLinkRateMbps).value_or(top_rate_mbps) >= top_rate_mbps &&
         !rose(Metric::kLinkDowns) && !rose(Metric::kLinkRecoveries) &&
         !rose(Metric::kLinkErrors) && !rose(Metric::kRetransmissions);
}

// Counts each GPU's NVLinks, and clears those that say no more than that: they are most of a node.
void FoldNvlinks(std::vector<DeviceSummary>& devices, std::vector<bool>& kept) {
  for (DeviceSummary& gpu : devices) {
    if (gpu.device.kind != DeviceKind::kGpu) continue;
    std::vector<size_t> links;
    std::optional<double> up;
    double top_rate_mbps = 0;
    std::optional<double> sent_bytes_per_s;
    for (size_t i = 0; i < devices.size(); ++i) {
      const DeviceSummary& link = devices[i];
      if (link.device.kind != DeviceKind::kNvlink || !IsSameGpu(link.device.gpu, gpu.device.gpu))
        continue;
      links.push_back(i);
      if (const auto sent = link.PerSecond(Metric::kSentBytes))
        sent_bytes_per_s = sent_bytes_per_s.value_or(0) + *sent;
      if (const auto share = link.Mean(Metric::kLinkUp)) up = up.value_or(0) + (*share > 0.5);
      top_rate_mbps = std::max(top_rate_mbps, link.Most(Metric::kLinkRateMbps).value_or(0));
    }
    if (!up && gpu.Most(Metric::kLinkUp) == 0) up = 0;
    if (up) Set(gpu, kNvlinksUp, *up);
    if (sent_bytes_per_s) Set(gpu, kNvlinkBytesPerSecond, *sent_bytes_per_s);
    if (top_rate_mbps > 0) Set(gpu, kNvlinkRateMbps, top_rate_mbps);
    for (const size_t i : links) kept[i] = kept[i] && !IsUnremarkable(devices[i], top_rate_mbps);
  }
}

class Summariser {
 public:
  explicit Summariser(std::span<const ReadingPeriod> periods)
      : periods_(periods), tallies_(periods.size()), distances_ns_(periods.size()) {}

  void Read(NodeSource& source, std::vector<std::string>& notes) {
    node_ = &source.node();
    for (Slot& slot : slots_) {
      slot.loaded = slot.capped = std::nullopt;
      for (Column& column : slot.columns) column.previous.reset();
    }
    for (NodeSample sample; source.Next(sample, notes);) Add(sample);
  }

  std::vector<NodeSummary> Finish() {
    std::vector<NodeSummary> summaries;
    summaries.reserve(periods_.size());
    for (size_t period = 0; period < periods_.size(); ++period) summaries.push_back(Finish(period));
    return summaries;
  }

 private:
  static constexpr uint32_t kNoSlot = UINT32_MAX;

  uint32_t SlotOf(const Device& device) {
    const bool named = device.kind != DeviceKind::kGpu && device.kind != DeviceKind::kHost &&
                       device.kind != DeviceKind::kRank;
    std::vector<uint32_t>& alike = slots_by_hash_[HashCombine(
        named ? HashText(device.name) : 0,
        HashCombine(static_cast<uint64_t>(device.kind), device.pid.value_or(0)))];
    for (const uint32_t index : alike) {
      Device& known = slots_[index].device;
      if (!IsSameDevice(known, device)) continue;
      FillIn(known.gpu, device.gpu);
      if (known.name.empty()) known.name = device.name;
      return index;
    }
    if (slots_.size() >= kMostDevices && device.kind == DeviceKind::kNeighbour) return kNoSlot;
    alike.push_back(static_cast<uint32_t>(slots_.size()));
    slots_.push_back({device});
    return alike.back();
  }

  void Add(const NodeSample& sample) {
    now_ns_ = std::clamp(sample.host_ns, ReadingPeriod().from_ns, ReadingPeriod().to_ns);
    std::vector<uint32_t> slots;
    std::vector<uint32_t> link_owners;
    for (const Device& device : sample.devices) {
      slots.push_back(SlotOf(device));
      // A file may list links and not their GPUs.
      if (device.kind == DeviceKind::kNvlink)
        link_owners.push_back(SlotOf({.kind = DeviceKind::kGpu, .gpu = device.gpu}));
    }
    for (const Label& label : sample.labels) {
      if (slots[label.device] != kNoSlot) Relabel(slots[label.device], label);
    }
    for (size_t period = 0; period < periods_.size(); ++period) {
      const bool takes = periods_[period].takes_snapshots;
      distances_ns_[period] = node_->snapshot ? (takes ? 0 : 2 * kFarthestBorrowedNs)
                                              : DistanceNs(periods_[period], now_ns_);
      AddOccurrences(period, sample, slots, link_owners);
    }
    AddReadings(sample, slots);
  }

  // A period that has ended keeps the label that it saw.
  void Relabel(uint32_t slot, const Label& label) {
    std::string& text = slots_[slot].labels[label.property];
    if (!text.empty() && node_->snapshot) return;
    for (size_t period = 0; period < periods_.size() && !text.empty(); ++period) {
      if (now_ns_ > periods_[period].to_ns && text != label.text)
        tallies_[period].labels.try_emplace({slot, label.property}, text);
    }
    text = label.text;
  }

  void AddOccurrences(size_t period, const NodeSample& sample, const std::vector<uint32_t>& slots,
                      const std::vector<uint32_t>& link_owners) {
    if (distances_ns_[period] > kFarthestBorrowedNs) return;
    Tally& tally = tallies_[period];
    const bool within = distances_ns_[period] == 0;
    tally.seen.resize(slots_.size());
    for (const uint32_t slot : link_owners) tally.seen[slot] = true;
    for (const uint32_t slot : slots) {
      // A neighbour that came later, or had left, is no part of the period.
      if (slot != kNoSlot && (within || slots_[slot].device.kind != DeviceKind::kNeighbour))
        tally.seen[slot] = true;
    }
    for (const NodeEvent& event : sample.events) {
      if (slots[event.device] == kNoSlot || !(within || periods_[period].takes_snapshots)) continue;
      if (node_->snapshot && event.time_ns < periods_[period].from_ns - kEventSlackNs &&
          event.time_ns) {
        tally.summary.earlier_events += event.count;
      } else {
        AddEvent(tally.events[slots[event.device]], event);
      }
    }
    if (distances_ns_[period] > kSecondNs) return;
    CountSample(tally.summary, sample);
    for (const Unreadable& gap : sample.unreadable) {
      if (slots[gap.device] == kNoSlot) continue;
      Failures& failures = tally.failures[{slots[gap.device], gap.check, gap.reason}];
      if (failures.count++ == 0) failures.first_ns = now_ns_;
      failures.last_ns = now_ns_;
      failures.in_snapshot |= node_->snapshot;
    }
  }

  void CountSample(NodeSummary& summary, const NodeSample& sample) const {
    ++summary.samples;
    summary.sees_xids |= sample.sees_xids;
    summary.input_kinds.insert(node_->input_kind);
    if (node_->snapshot) return;
    summary.recorded = true;
    summary.first_ns = std::min(now_ns_, summary.first_ns.value_or(now_ns_));
    summary.last_ns = std::max(now_ns_, summary.last_ns.value_or(now_ns_));
  }

  void AddReadings(const NodeSample& sample, const std::vector<uint32_t>& slots) {
    for (const uint32_t slot : slots) {
      if (slot != kNoSlot) slots_[slot].was_idle = slots_[slot].loaded == false;
    }
    // The share of time that kernels ran says more than the idle bit, which a context clears.
    for (const Metric metric : {Metric::kClockReasons, Metric::kUtilisationPercent}) {
      for (const Reading& reading : sample.readings) {
        if (reading.metric != metric || slots[reading.device] == kNoSlot) continue;
        Slot& slot = slots_[slots[reading.device]];
        if (metric == Metric::kClockReasons) {
          slot.loaded = !Has(reading.value, ClockReason::kIdle);
          slot.capped = Has(reading.value, ClockReason::kPowerCap);
        } else {
          slot.loaded = reading.value >= kLoadedPercent && (!slot.capped || slot.loaded == true);
        }
      }
    }
    for (const Reading& reading : sample.readings) {
      if (slots[reading.device] == kNoSlot) continue;
      Slot& slot = slots_[slots[reading.device]];
      Add(slot, reading.metric, reading.value);
      if (slot.device.kind == DeviceKind::kGpu) Derive(slot, reading);
    }
  }

  static bool Has(int64_t reasons, ClockReason reason) {
    return ((reasons >> static_cast<int>(reason)) & 1) != 0;
  }

  void Derive(Slot& gpu, const Reading& reading) {
    if (reading.metric == Metric::kClockReasons) {
      for (int bit = 0; bit <= static_cast<int>(ClockReason::kPowerBrake); ++bit)
        Add(gpu, FlagOf(ClockReason(bit)), Has(reading.value, ClockReason(bit)));
    }
    if (reading.metric == Metric::kSmClockMhz && gpu.loaded) Add(gpu, kLoaded, *gpu.loaded);
    if (gpu.loaded != true || gpu.was_idle) return;
    if (reading.metric == Metric::kSmClockMhz) {
      Add(gpu, kLoadedSmClockMhz, reading.value);
      if (gpu.capped == true) Add(gpu, kCappedSmClockMhz, reading.value);
    }
    if (reading.metric == Metric::kMemoryClockMhz) Add(gpu, kLoadedMemoryClockMhz, reading.value);
    if (reading.metric == Metric::kPcieGeneration) Add(gpu, kLoadedPcieGeneration, reading.value);
    if (reading.metric == Metric::kPcieWidth) Add(gpu, kLoadedPcieWidth, reading.value);
  }

  void Add(Slot& slot, Metric metric, int64_t value) {
    auto column = std::ranges::lower_bound(slot.columns, metric, {}, &Column::metric);
    if (column == slot.columns.end() || column->metric != metric) {
      column = slot.columns.insert(
          column, {metric, IsTotal(metric), std::nullopt, std::vector<Cell>(periods_.size())});
    }
    for (size_t period = 0; period < periods_.size(); ++period) {
      if (column->total) {
        AddTotal(*column, period, value);
      } else {
        column->cells[period].AddGauge(static_cast<double>(value), distances_ns_[period]);
      }
    }
    if (!node_->snapshot) column->previous = {now_ns_, value};
  }

  // A rise counts for a period that holds half of its interval, or half of which it covers.
  void AddTotal(Column& column, size_t index, int64_t value) {
    MetricSummary& summary = column.cells[index].summary;
    const ReadingPeriod& period = periods_[index];
    if (distances_ns_[index] <= kFarthestBorrowedNs) {
      summary.count = 1;
      summary.last = static_cast<double>(value);
    }
    if (!column.previous || value < column.previous->second) return;
    const int64_t then_ns = column.previous->first;
    const int64_t overlap_ns = std::min(now_ns_, period.to_ns) - std::max(then_ns, period.from_ns);
    if (overlap_ns <= 0 ||
        overlap_ns < std::min(now_ns_ - then_ns, period.to_ns - period.from_ns) / 2)
      return;
    const double rise = static_cast<double>(value) - static_cast<double>(column.previous->second);
    const double seconds = ToSeconds(now_ns_ - then_ns);
    summary.count = 1;
    summary.sum += rise;
    summary.seconds += seconds;
    summary.most = std::max(summary.most, rise / std::max(seconds, 0.5));
  }

  DeviceSummary Summarise(uint32_t index, size_t period) {
    const Slot& slot = slots_[index];
    Tally& tally = tallies_[period];
    DeviceSummary device{.device = slot.device, .labels = slot.labels};
    for (auto& [property, text] : device.labels) {
      if (const auto then = tally.labels.find({index, property}); then != tally.labels.end())
        text = then->second;
    }
    if (const auto events = tally.events.find(index); events != tally.events.end())
      device.events = std::move(events->second);
    for (const Column& column : slot.columns) {
      if (column.cells[period].summary.count == 0) continue;
      device.metrics.push_back(column.cells[period].summary);
      device.metrics.back().metric = column.metric;
    }
    return device;
  }

  NodeSummary Finish(size_t period) {
    Tally& tally = tallies_[period];
    NodeSummary& summary = tally.summary;
    if (summary.samples == 0) return {};
    std::vector<DeviceSummary> devices;
    devices.reserve(slots_.size());
    for (uint32_t slot = 0; slot < slots_.size(); ++slot)
      devices.push_back(Summarise(slot, period));
    tally.seen.resize(slots_.size());
    FoldNvlinks(devices, tally.seen);
    const int64_t span_ns = summary.last_ns.value_or(0) - summary.first_ns.value_or(0);
    std::erase_if(tally.failures, [&](const auto& entry) {
      const Failures& failures = entry.second;
      const bool throughout = failures.count >= 2 &&
                              failures.last_ns - failures.first_ns >= span_ns / 2 &&
                              failures.count * kRarestReading >= summary.samples;
      return !failures.in_snapshot && !throughout && failures.count * 2 < summary.samples;
    });
    for (const auto& entry : tally.failures) tally.seen[std::get<0>(entry.first)] = true;
    std::vector<uint32_t> position(slots_.size());
    for (uint32_t slot = 0; slot < slots_.size(); ++slot) {
      position[slot] = static_cast<uint32_t>(summary.devices.size());
      if (tally.seen[slot]) summary.devices.push_back(std::move(devices[slot]));
    }
    for (const auto& entry : tally.failures) {
      const auto& [slot, check, reason] = entry.first;
      summary.unreadable.push_back({position[slot], check, reason});
    }
    return std::move(summary);
  }

  std::span<const ReadingPeriod> periods_;
  std::vector<Tally> tallies_;
  std::vector<Slot> slots_;
  std::unordered_map<uint64_t, std::vector<uint32_t>> slots_by_hash_;
  // Of the sample that is being added.
  const Node* node_ = nullptr;
  int64_t now_ns_ = 0;
  std::vector<int64_t> distances_ns_;
};

}  // namespace

std::vector<NodeSummary> SummariseNode(std::span<NodeSource* const> sources,
                                       std::span<const ReadingPeriod> periods,
                                       std::vector<std::string>& notes) {
  Summariser summariser(periods);
  for (NodeSource* source : sources) summariser.Read(*source, notes);
  return summariser.Finish();
}

}  // namespace laggard
