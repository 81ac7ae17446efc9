#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "model/operation.h"
#include "model/process.h"
#include "plugin/abi/profiler.h"

namespace laggard::sim {

// Loads a profiler plugin and makes the calls that NCCL 2.30 makes. Not thread-safe.
class NcclStandIn {
 public:
  // An operation that is on its way through the GPU.
  struct Kernel {
    void* context = nullptr;
    void* operation = nullptr;
    std::vector<void*> channels;
  };

  // Throws InputError if the library cannot be loaded or is no profiler.
  explicit NcclStandIn(const std::string& plugin_path);

  // Communicators come in the order of their indexes.
  void Init(const Communicator& communicator);
  void FinalizeAll();

  // One group call, on one communicator. Returns a Kernel for each operation.
  std::vector<Kernel> Enqueue(std::span<const Operation> group);
  void Start(Kernel& kernel, int64_t gpu_ns);
  void Stop(const Kernel& kernel, int64_t gpu_ns);

 private:
  struct Membership {
    Communicator communicator;
    void* context = nullptr;
  };

  void* StartEvent(void* context, abi::DescriptorV5 descriptor);
  void StopEvent(void* handle);
  void RecordState(void* handle, int state, abi::StateArgs* args = nullptr);

  const abi::ProfilerV5* profiler_ = nullptr;
  std::vector<Membership> memberships_;
};

}  // namespace laggard::sim
