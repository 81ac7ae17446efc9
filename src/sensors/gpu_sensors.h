#pragma once

#include <memory>
#include <vector>

#include "model/reading.h"
#include "sensors/cadence.h"
#include "sensors/gpu_process.h"
#include "sensors/node_sensors.h"
#include "sensors/poller.h"

namespace laggard::sensors {

// The node's GPUs through NVML. Each is asked on a thread of its own, so one that is stuck holds up
// neither the others nor the destructor.
class GpuSensors {
 public:
  explicit GpuSensors(const SensorOptions& options);
  ~GpuSensors();

  // `lists_processes` asks for them in a round in which they are not due.
  void Read(const Round& round, Deadline deadline, bool lists_processes, NodeSample& sample);

  int count() const;
  // As last listed, and whether that was in this round.
  std::vector<GpuProcess> processes() const;
  bool has_new_processes() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace laggard::sensors
