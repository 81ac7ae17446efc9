#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "model/fleet.h"
#include "model/reading.h"

namespace laggard::views {

// One quantity of one device, in bins whose width doubles until they are few enough.
class ReadingSeries {
 public:
  enum class Join : uint8_t { kMean, kLargest, kSum };

  explicit ReadingSeries(Join join) : join_(join) {}

  void Add(int64_t bin, double value);
  void Halve();
  std::optional<double> At(int64_t bin) const;

 private:
  struct Cell {
    double value = 0;
    uint64_t count = 0;
  };
  void AddTo(Cell& cell, const Cell& more) const;

  Join join_;
  std::map<int64_t, Cell> cells_;
};

// A host, a GPU with its NVLinks, or a port.
struct DeviceSeries {
  Device device;
  std::map<std::string_view, ReadingSeries> series;  // by the names of web/src/api/job.ts
  std::map<std::string_view, double> latest;
};

struct HostSeries {
  std::vector<DeviceSeries> devices;
  std::vector<NodeEvent> events;  // on the job's clock
};

// Puts the readings of several hosts on one time axis, in bounded memory.
class ReadingChart {
 public:
  ReadingChart(TimeRange time, size_t hosts) : time_(time), hosts_(hosts) {}

  // `ahead_ns` is the host's clock less the job's.
  void Read(NodeSource& source, size_t host, int64_t ahead_ns);

  const std::vector<HostSeries>& hosts() const { return hosts_; }
  // Those that hold a sample, each with the middle of its samples' times.
  std::map<int64_t, int64_t> Bins() const;

 private:
  int64_t BinAt(int64_t ns);

  TimeRange time_;
  std::vector<HostSeries> hosts_;
  int shift_ = 28;  // a bin is this power of two in nanoseconds: a quarter of a second at first
  std::map<int64_t, TimeRange> bins_;  // the first and last sample of each
};

}  // namespace laggard::views
