#pragma once

#include <map>
#include <string>
#include <vector>

#include "model/reading.h"
#include "sensors/cadence.h"
#include "sensors/pci_path.h"

namespace laggard::sensors {

struct PortsAnswer {
  NodeSample sample;
  std::map<std::string, PciPath> paths;  // by the port's name
};

// InfiniBand, RoCE and EFA ports. Their counters are questions to firmware, so `Read` may block.
class RdmaPorts {
 public:
  explicit RdmaPorts(const std::string& root) : folder_(root + "/sys/class/infiniband") {}

  PortsAnswer Read(const Round& round);

 private:
  struct Port {
    std::string adapter;  // its folder
    std::string folder;
    PciPath path;
    std::vector<size_t> counters;  // those of the table that it has
  };

  static Port Find(const std::string& adapter, const std::string& folder);
  static void AddCounters(const Port& port, bool with_errors, bool is_up, uint32_t device,
                          SampleBuilder& out);

  std::string folder_;
  std::map<std::string, Port> ports_;
  Cadence costly_{kCostlyPeriodNs};
};

// The ports with the shortest PCIe path to a GPU, joined with commas.
std::string NearestPorts(const PciPath& gpu, const std::map<std::string, PciPath>& ports);

}  // namespace laggard::sensors
