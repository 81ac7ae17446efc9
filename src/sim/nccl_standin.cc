#include "sim/nccl_standin.h"

#include <dlfcn.h>

#include <atomic>

#include "base/error.h"

namespace laggard::sim {
namespace {

constexpr uint8_t kCollectiveChannels = 4;
constexpr uint8_t kWarps = 16;

// One for the process, as in NCCL. The plugin may keep its address.
int event_mask = 0;

// An event also comes when one of its descendants is asked for.
bool IsAskedFor(uint64_t type) {
  const int mask = std::atomic_ref(event_mask).load(std::memory_order_relaxed);
  const int descendants = type == abi::kKernelCh ? 0 : abi::kKernelCh | abi::kColl | abi::kP2p;
  return (mask & (type | descendants)) != 0;
}

// NCCL counts the elements of one rank's share, and moves data that it does not reduce as bytes.
struct Elements {
  const char* type;
  size_t count;
};

Elements ElementsOf(const Operation& operation, int ranks) {
  const Function function = operation.function;
  const bool in_shares = function == Function::kAllGather || function == Function::kReduceScatter;
  const size_t bytes = operation.bytes / (in_shares ? ranks : 1);
  if (function == Function::kAllGather || function == Function::kBroadcast) {
    return {"ncclInt8", bytes};
  }
  if (operation.data_type == DataType::kFloat32) return {"ncclFloat32", bytes / 4};
  return {"ncclBfloat16", bytes / 2};
}

// The tables behind Name() hold C strings.
template <typename Enum>
const char* CName(Enum value) {
  return Name(value).data();  // NOLINT(bugprone-suspicious-stringview-data-usage)
}

abi::DescriptorV5 ApiCall(const Operation& operation, const Communicator& communicator,
                          void* group_api) {
  const auto [type, count] = ElementsOf(operation, communicator.size);
  if (IsPointToPoint(operation.function)) {
    return {.type = abi::kP2pApi,
            .parent = group_api,
            .p2p_api = {.function = CName(operation.function), .count = count, .data_type = type}};
  }
  return {.type = abi::kCollApi,
          .parent = group_api,
          .coll_api = {.function = CName(operation.function), .count = count, .data_type = type}};
}

abi::DescriptorV5 Task(const Operation& operation, const Communicator& communicator, void* api_call,
                       void* plan) {
  const auto [type, count] = ElementsOf(operation, communicator.size);
  if (IsPointToPoint(operation.function)) {
    const abi::P2p p2p{.function = CName(operation.function),
                       .data_type = type,
                       .count = count,
                       .peer = operation.peer,
                       .channel_count = 1};
    return {.type = abi::kP2p, .parent = api_call, .rank = communicator.rank, .p2p = {p2p, plan}};
  }
  const abi::Coll coll{.sequence = operation.sequence,
                       .function = CName(operation.function),
                       .count = count,
                       .data_type = type,
                       .channel_count = kCollectiveChannels,
                       .warp_count = kWarps,
                       .algorithm = CName(operation.algorithm),
                       .protocol = CName(operation.protocol)};
  return {.type = abi::kColl, .parent = api_call, .rank = communicator.rank, .coll = {coll, plan}};
}

void DiscardLog(int, unsigned long, const char*, int, const char*, ...) {}

}  // namespace

NcclStandIn::NcclStandIn(const std::string& plugin_path) {
  void* const library = dlopen(plugin_path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw InputError(plugin_path, dlerror());
  profiler_ = static_cast<const abi::ProfilerV5*>(dlsym(library, "ncclProfiler_v6"));
  if (profiler_ == nullptr) throw InputError(plugin_path, "it does not export ncclProfiler_v6");
}

void NcclStandIn::Init(const Communicator& communicator) {
  void* context = nullptr;
  profiler_->init(&context, communicator.id, &event_mask, nullptr, communicator.node_count,
                  communicator.size, communicator.rank, DiscardLog);
  memberships_.push_back({communicator, context});
}

void NcclStandIn::FinalizeAll() {
  for (const Membership& membership : memberships_) profiler_->finalize(membership.context);
  memberships_.clear();
}

std::vector<NcclStandIn::Kernel> NcclStandIn::Enqueue(std::span<const Operation> group) {
  const auto& [communicator, context] = memberships_.at(group.front().communicator);
  void* const group_api = StartEvent(
      context, {.type = abi::kGroupApi, .group_api = {.depth = group.size() > 1 ? 2 : 1}});
  RecordState(group_api, abi::kGroupStartApiStop);
  std::vector<void*> api_calls;
  for (const Operation& operation : group) {
    api_calls.push_back(StartEvent(context, ApiCall(operation, communicator, group_api)));
    StopEvent(api_calls.back());
  }
  RecordState(group_api, abi::kGroupEndApiStart);

  void* const plan = StartEvent(context, {.type = abi::kGroup});
  std::vector<Kernel> kernels;
  for (size_t i = 0; i < group.size(); ++i) {
    const size_t channels = IsPointToPoint(group[i].function) ? 1 : kCollectiveChannels;
    kernels.push_back({context,
                       StartEvent(context, Task(group[i], communicator, api_calls[i], plan)),
                       std::vector<void*>(channels)});
  }
  for (const Kernel& kernel : kernels) StopEvent(kernel.operation);
  StopEvent(plan);
  StopEvent(group_api);
  return kernels;
}

void NcclStandIn::Start(Kernel& kernel, int64_t gpu_ns) {
  for (size_t channel = 0; channel < kernel.channels.size(); ++channel) {
    const abi::KernelCh stamp{static_cast<uint8_t>(channel), static_cast<uint64_t>(gpu_ns)};
    kernel.channels[channel] = StartEvent(
        kernel.context, {.type = abi::kKernelCh, .parent = kernel.operation, .kernel = stamp});
  }
}

void NcclStandIn::Stop(const Kernel& kernel, int64_t gpu_ns) {
  for (void* const channel : kernel.channels) {
    abi::StateArgs stamp{.timer_ns = static_cast<uint64_t>(gpu_ns)};
    RecordState(channel, abi::kKernelChStop, &stamp);
    StopEvent(channel);
  }
}

void* NcclStandIn::StartEvent(void* context, abi::DescriptorV5 descriptor) {
  void* handle = nullptr;
  if (IsAskedFor(descriptor.type)) profiler_->start_event(context, &handle, &descriptor);
  return handle;
}

void NcclStandIn::StopEvent(void* handle) {
  if (handle != nullptr) profiler_->stop_event(handle);
}

void NcclStandIn::RecordState(void* handle, int state, abi::StateArgs* args) {
  if (handle != nullptr) profiler_->record_event_state(handle, state, args);
}

}  // namespace laggard::sim
