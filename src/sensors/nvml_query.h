#pragma once

#include <string>
#include <vector>

#include "model/reading.h"
#include "sensors/nvml_library.h"

namespace laggard::sensors {

// One round's questions to one GPU, which is device 0 of `sample`.
class NvmlQuery {
 public:
  // The readings of a device's fields with the same metric are summed.
  struct Field {
    unsigned id = 0;
    Metric metric = {};
    CheckName check = {};
    int64_t scale = 1;
    unsigned scope = 0;
    uint32_t device = 0;
  };

  NvmlQuery(const Nvml& nvml, nvmlDevice_t handle, NodeSample& sample)
      : nvml_(nvml), handle_(handle), sample_(sample) {}

  const Nvml& nvml() const { return nvml_; }
  nvmlDevice_t handle() const { return handle_; }
  NodeSample& sample() { return sample_; }
  bool is_lost() const { return is_lost_; }

  // True on success. A failure makes `check` unreadable, unless the GPU just lacks `what`.
  bool Succeeded(nvmlReturn_t result, CheckName check, const char* what);

  // For a function whose last argument receives an unsigned int.
  template <typename Function, typename... Arguments>
  void Add(Metric metric, CheckName check, const char* what, const Function& function,
           Arguments... arguments) {
    unsigned value = 0;
    if (Succeeded(function(handle_, arguments..., &value), check, what)) Add(metric, value);
  }
  void Add(Metric metric, int64_t value, uint32_t device = 0) {
    sample_.readings.push_back({device, metric, value});
  }

  bool Has(Metric metric) const;

  // In one call. Fields that are summed must be next to each other.
  void AddFields(const std::vector<Field>& fields, const char* what);

 private:
  const Nvml& nvml_;
  nvmlDevice_t handle_;
  NodeSample& sample_;
  bool is_lost_ = false;
};

}  // namespace laggard::sensors
