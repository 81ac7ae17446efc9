#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "sensors/cadence.h"
#include "sensors/gpu_process.h"
#include "sensors/nvml_links.h"
#include "sensors/pci_path.h"

namespace laggard::sensors {

struct GpuAnswer {
  NodeSample sample;  // the GPU is device 0
  nvmlDevice_t handle = nullptr;
  std::optional<std::vector<GpuProcess>> processes;  // if they were listed
  bool sees_xids = false;
  bool is_lost = false;
};

// All that is read of one GPU. Any call may block.
class NvmlGpu {
 public:
  NvmlGpu(std::shared_ptr<const Nvml> nvml, unsigned index, std::string root);

  GpuAnswer Read(const Round& round, bool lists_processes);

 private:
  nvmlReturn_t Identify();
  void ReadConstants(NvmlQuery& query);
  void ReadPcie(NvmlQuery& query, bool with_bridges);

  std::shared_ptr<const Nvml> nvml_;
  unsigned index_;
  std::string root_;
  nvmlDevice_t handle_ = nullptr;
  NodeSample constants_;  // each round's sample begins as a copy
  bool has_constants_ = false;
  bool sees_xids_ = false;
  bool is_partitioned_ = false;  // by MIG, which turns its NVLinks off
  PciPath path_;
  PcieLink bridges_;
  std::vector<NvmlQuery::Field> fields_;
  NvmlLinks links_;
  Cadence slow_{kSlowPeriodNs};
  Cadence costly_{kCostlyPeriodNs};
};

}  // namespace laggard::sensors
