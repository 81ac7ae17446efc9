#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "model/reading.h"

namespace laggard::sensors {

struct PcieLink {
  std::optional<int64_t> generation;
  std::optional<int64_t> width;
  std::optional<int64_t> max_generation;
  std::optional<int64_t> max_width;

  std::array<std::pair<Metric, std::optional<int64_t>>, 4> Readings() const {
    return {{{Metric::kPcieGeneration, generation},
             {Metric::kPcieWidth, width},
             {Metric::kMaxPcieGeneration, max_generation},
             {Metric::kMaxPcieWidth, max_width}}};
  }
};

// A PCI device and the bridges between it and its root complex, as sysfs shows them.
class PciPath {
 public:
  PciPath() = default;
  // Of the device to which `link` leads; empty if that is no PCI device.
  explicit PciPath(const std::string& link);

  std::optional<int64_t> numa_node() const { return numa_node_; }
  const std::string& near_cpus() const { return near_cpus_; }

  // The least of each figure, so a path that is narrow by design is at its maximum.
  PcieLink Narrowest() const { return NarrowestOf(hops_.size()); }
  PcieLink NarrowestAboveOwnLink() const;
  std::optional<int64_t> CorrectedErrors() const;

  // 0 for nothing in common, 1 for a NUMA node, 2 for a root complex, and 1 more for each bridge.
  int Nearness(const PciPath& other) const;

 private:
  struct Hop {
    std::string folder;
    std::optional<int64_t> max_generation;
    std::optional<int64_t> max_width;
  };

  PcieLink NarrowestOf(size_t hop_count) const;

  std::string root_complex_;
  std::vector<Hop> hops_;  // the device is the last
  std::optional<int64_t> numa_node_;
  std::string near_cpus_;
};

}  // namespace laggard::sensors
