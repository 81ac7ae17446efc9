#include "plugin/cupti/activity.h"

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdlib>
#include <mutex>
#include <utility>

#include "plugin/background.h"

namespace laggard::cuda {
namespace {

// CUPTI_ACTIVITY_KIND_KERNEL would run kernels one at a time.
constexpr std::array kKinds = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
                               CUPTI_ACTIVITY_KIND_MEMCPY2, CUPTI_ACTIVITY_KIND_MEMSET};
constexpr size_t kBufferBytes = (1 << 20) - 24;  // odd enough to mark a buffer as ours
constexpr int64_t kMostBuffers = 16;
constexpr size_t kMostTotals = 32768;
constexpr size_t kMostNames = 4096;

// Records are read as CUDA 12.0 had them. Later versions only append fields, and CUPTI itself finds
// the next record.
using KernelRecord = CUpti_ActivityKernel9;
using CopyRecord = CUpti_ActivityMemcpy5;
static_assert(offsetof(KernelRecord, start) == offsetof(CUpti_ActivityKernel11, start) &&
              offsetof(KernelRecord, end) == offsetof(CUpti_ActivityKernel11, end) &&
              offsetof(KernelRecord, name) == offsetof(CUpti_ActivityKernel11, name) &&
              offsetof(KernelRecord, correlationId) ==
                  offsetof(CUpti_ActivityKernel11, correlationId));
static_assert(offsetof(CopyRecord, start) == offsetof(CUpti_ActivityMemcpy6, start) &&
              offsetof(CopyRecord, end) == offsetof(CUpti_ActivityMemcpy6, end) &&
              offsetof(CopyRecord, correlationId) ==
                  offsetof(CUpti_ActivityMemcpy6, correlationId));

// CUPTI's buffer callbacks carry no argument of ours, and stay registered between bursts.
struct Receiver {
  std::atomic<bool> may_decline = false;
  std::atomic<int64_t> lent_buffers = 0;
  std::atomic<uint64_t> returned_buffers = 0;
  std::mutex mutex;
  const CuptiApi* api = nullptr;  // null between bursts
  const LaunchStacks* stacks = nullptr;
  GpuWork work;
};

Receiver& TheReceiver() {
  static Receiver& receiver = *new Receiver;
  return receiver;
}

// As PyTorch's profiler names them.
const char* CopyName(uint8_t kind) {
  switch (kind) {
    case CUPTI_ACTIVITY_MEMCPY_KIND_HTOD:
      return "Memcpy HtoD";
    case CUPTI_ACTIVITY_MEMCPY_KIND_DTOH:
      return "Memcpy DtoH";
    case CUPTI_ACTIVITY_MEMCPY_KIND_DTOD:
      return "Memcpy DtoD";
    case CUPTI_ACTIVITY_MEMCPY_KIND_PTOP:
      return "Memcpy PtoP";
    default:
      return "Memcpy";
  }
}

template <typename Record>
void Add(const Record& record, std::string_view name, const LaunchStacks& stacks, GpuWork& work) {
  const LaunchStack* stack = stacks.Find(record.correlationId);
  if (stack == nullptr && !stacks.Spans(record.correlationId)) return;
  if (record.start == CUPTI_TIMESTAMP_UNKNOWN || record.end < record.start) {
    if (work.first_unfinished.empty()) work.first_unfinished = name;
    return;
  }
  auto known = work.names.find(name);
  if (known == work.names.end()) {
    const bool has_room = work.names.size() < kMostNames;
    work.overflowed |= !has_room;
    known = work.names.emplace(has_room ? name : "[other kernels]").first;
  }
  GpuWork::Key key{stack, *known, !std::is_same_v<Record, KernelRecord>};
  if (work.totals.size() >= kMostTotals && !work.totals.contains(key)) key.stack = nullptr;
  work.overflowed |= key.stack == nullptr;
  GpuWork::Total& total = work.totals[key];
  total.ns += static_cast<int64_t>(record.end - record.start);
  ++total.count;
}

void AddRecord(const CUpti_Activity& record, const LaunchStacks& stacks, GpuWork& work) {
  if (record.kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
    const auto& kernel = reinterpret_cast<const KernelRecord&>(record);
    Add(kernel, kernel.name != nullptr ? kernel.name : "[unnamed kernel]", stacks, work);
  } else if (record.kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
    const auto& copy = reinterpret_cast<const CopyRecord&>(record);
    Add(copy, CopyName(copy.copyKind), stacks, work);
  } else if (record.kind == CUPTI_ACTIVITY_KIND_MEMCPY2) {
    const auto& copy = reinterpret_cast<const CUpti_ActivityMemcpyPtoP4&>(record);
    Add(copy, CopyName(copy.copyKind), stacks, work);
  } else if (record.kind == CUPTI_ACTIVITY_KIND_MEMSET) {
    Add(reinterpret_cast<const CUpti_ActivityMemset4&>(record), "Memset", stacks, work);
  }
}

// Buffers come from malloc, since a profiler that takes over is handed them and may free them.
void CUPTIAPI LendBuffer(uint8_t** buffer, size_t* bytes, size_t* most_records) {
  Receiver& receiver = TheReceiver();
  const bool decline = receiver.may_decline && receiver.lent_buffers >= kMostBuffers;
  *buffer = decline ? nullptr : static_cast<uint8_t*>(std::calloc(kBufferBytes, 1));
  *bytes = *buffer != nullptr ? kBufferBytes : 0;
  *most_records = 0;
  if (*buffer != nullptr) ++receiver.lent_buffers;
}

void CUPTIAPI TakeBuffer(CUcontext /*context*/, uint32_t /*stream*/, uint8_t* buffer, size_t bytes,
                         size_t valid_bytes) {
  if (buffer == nullptr) return;
  Receiver& receiver = TheReceiver();
  try {
    const std::scoped_lock lock(receiver.mutex);
    CUpti_Activity* record = nullptr;
    while (receiver.api != nullptr &&
           receiver.api->get_next_record(buffer, valid_bytes, &record) == CUPTI_SUCCESS) {
      AddRecord(*record, *receiver.stacks, receiver.work);
    }
  } catch (const std::exception& error) {
    plugin::PrintFailure(error);
  }
  ++receiver.returned_buffers;
  // One that another profiler left behind is not ours to free.
  if (bytes != kBufferBytes) return;
  --receiver.lent_buffers;
  std::free(buffer);
}

}  // namespace

ActivityTrace::ActivityTrace(const CuptiApi& api, const LaunchStacks& stacks) : api_(api) {
  Receiver& receiver = TheReceiver();
  // Before 12.9, CUPTI can crash when a buffer is declined; `Poll` then ends the burst.
  receiver.may_decline = api.version >= kCuda129Version;
  {
    const std::scoped_lock lock(receiver.mutex);
    receiver.api = &api;
    receiver.stacks = &stacks;
    receiver.work = {};
  }
  CUptiResult result = api.register_buffer_callbacks(LendBuffer, TakeBuffer);
  for (const CUpti_ActivityKind kind : kKinds) {
    if (result == CUPTI_SUCCESS) result = api.enable_activity(kind);
  }
  if (result == CUPTI_SUCCESS) return;
  Stop();
  throw CuptiUnusable("CUPTI cannot trace this process: " + api.NameOf(result) + ".");
}

ActivityTrace::~ActivityTrace() { Stop(); }

bool ActivityTrace::Poll() {
  api_.flush(0);
  return TheReceiver().lent_buffers < kMostBuffers;
}

// Nothing tells us when another client registers its own callbacks, so we see who gets a buffer.
GpuWork ActivityTrace::Finish() {
  Receiver& receiver = TheReceiver();
  const uint64_t returned_before = receiver.returned_buffers;
  bool buffer_is_due = receiver.lent_buffers > 0;
  if (!buffer_is_due) {
    buffer_is_due = api_.enable_and_dump_activity(CUPTI_ACTIVITY_KIND_DEVICE) == CUPTI_SUCCESS;
    api_.disable_activity(CUPTI_ACTIVITY_KIND_DEVICE);
  }
  buffer_is_due &= api_.flush(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED) == CUPTI_SUCCESS;
  taken_over_ = buffer_is_due && receiver.returned_buffers == returned_before;
  Stop();
  size_t dropped = 0;
  if (!taken_over_) api_.get_dropped_records(nullptr, 0, &dropped);
  const std::scoped_lock lock(receiver.mutex);
  receiver.work.dropped_records = dropped;
  return std::exchange(receiver.work, {});
}

void ActivityTrace::Stop() {
  if (std::exchange(stopped_, true)) return;
  if (!taken_over_) {
    for (const CUpti_ActivityKind kind : kKinds) api_.disable_activity(kind);
    api_.flush(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  }
  const std::scoped_lock lock(TheReceiver().mutex);
  TheReceiver().api = nullptr;
}

}  // namespace laggard::cuda
