#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "model/operation.h"
#include "sim/job_spec.h"
#include "sim/topology.h"

namespace laggard::sim {

// One call by a rank's CPU. Each communicator has a stream of its own, and its kernels also wait
// for all that was put on the compute stream before them, as in PyTorch.
struct Instruction {
  enum class Kind : uint8_t {
    kCompute,
    kCollective,
    kExchange,  // a Send, a Recv or both, in one kernel, with a neighbouring stage
    kAllToAll,
    kStreamWait,  // the compute stream waits for the stream of `axis`
    kHostSync,    // the CPU waits for the compute stream
  };
  enum class Work : uint8_t {
    kBatch,   // grows with the micro-batch
    kExpert,  // grows with the tokens that are routed to the rank
    kOptimizer,
  };

  Kind kind = Kind::kCompute;
  Work work = Work::kBatch;
  double work_ns = 0;
  int micro_batch = 0;
  int layer = 0;
  Axis axis = Axis::kWorld;
  std::optional<Axis> after;  // another stream that the kernel waits for
  Function function = Function::kUnknown;
  DataType data_type = DataType::kBfloat16;
  uint64_t bytes = 0;
  int toward = 0;  // kExchange: +1 or -1 stage. kAllToAll: +1 to the experts, -1 back from them
  bool sends = false;
  bool receives = false;
};

// What every rank of `stage` does in one step, after loading its data.
std::vector<Instruction> StepProgram(const JobSpec& spec, int stage, bool evaluation);

}  // namespace laggard::sim
