// CUPTI's callback and activity interfaces.

#include <cupti_driver_cbid.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include "plugin/cupti/testing/standin.h"

extern "C" {
laggard::standin::Controls standin_cupti;
}

namespace laggard::standin {
namespace {

constexpr uint32_t kFirstVersionThatCanBeDeclined = 27;
constexpr uint32_t kFirstCuda13Version = 130000;

const char* CallName(uint32_t id) {
  switch (id) {
    case CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel:
      return "cuLaunchKernel";
    case CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx:
      return "cuLaunchKernelEx";
    case CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch:
      return "cuGraphLaunch";
    case CUPTI_DRIVER_TRACE_CBID_cuMemcpyHtoDAsync_v2:
      return "cuMemcpyHtoDAsync_v2";
    case CUPTI_DRIVER_TRACE_CBID_cuMemsetD8Async:
      return "cuMemsetD8Async";
    case CUPTI_DRIVER_TRACE_CBID_cuLaunchHostFunc:
      return "cuLaunchHostFunc";
    case CUPTI_DRIVER_TRACE_CBID_cuGraphAddMemcpyNode:
      return "cuGraphAddMemcpyNode";
    default:
      return nullptr;
  }
}

size_t RecordBytes(CUpti_ActivityKind kind) {
  const bool is_13 = standin_cupti.version >= kFirstCuda13Version;
  switch (kind) {
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
      return is_13 ? sizeof(CUpti_ActivityKernel11) : sizeof(CUpti_ActivityKernel9);
    case CUPTI_ACTIVITY_KIND_MEMCPY:
      return is_13 ? sizeof(CUpti_ActivityMemcpy6) : sizeof(CUpti_ActivityMemcpy5);
    case CUPTI_ACTIVITY_KIND_MEMSET:
      return sizeof(CUpti_ActivityMemset4);
    default:
      return sizeof(CUpti_ActivityDevice5);
  }
}

// Work that is unfinished has no times.
template <typename Record>
void WriteRecord(const Work& work, uint8_t* place) {
  Record record{};
  record.kind = work.kind;
  record.correlationId = work.correlation_id;
  if (work.end_ns() <= NowNs()) {
    record.start = work.start_ns;
    record.end = work.end_ns();
  }
  if constexpr (requires { record.name; }) record.name = work.name;
  if constexpr (requires { record.copyKind; }) record.copyKind = work.copy_kind;
  std::memcpy(place, &record, sizeof record);
}

void WriteRecord(const Work& work, uint8_t* place) {
  const bool is_13 = standin_cupti.version >= kFirstCuda13Version;
  if (work.kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
    (is_13 ? WriteRecord<CUpti_ActivityKernel11> : WriteRecord<CUpti_ActivityKernel9>)(work, place);
  } else if (work.kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
    (is_13 ? WriteRecord<CUpti_ActivityMemcpy6> : WriteRecord<CUpti_ActivityMemcpy5>)(work, place);
  } else {
    WriteRecord<CUpti_ActivityMemset4>(work, place);  // a device's record is never looked into
  }
}

struct Buffer {
  uint8_t* bytes = nullptr;
  size_t size = 0;
  size_t used = 0;
  std::vector<Work> records;
};

struct Cupti final : Tracer {
  std::mutex mutex;
  std::atomic<CUpti_CallbackFunc> callback = nullptr;
  void* user_data = nullptr;
  std::array<std::atomic<bool>, CUPTI_DRIVER_TRACE_CBID_SIZE> traced_calls{};
  std::atomic<bool> traces_context_end = false;
  std::set<CUpti_ActivityKind> kinds;
  CUpti_BuffersCallbackRequestFunc request = nullptr;
  CUpti_BuffersCallbackCompleteFunc complete = nullptr;
  std::vector<Buffer> buffers;
  size_t dropped = 0;

  void OnCall(uint32_t id, uint32_t correlation_id, bool entering) override {
    const CUpti_CallbackFunc subscriber = callback;
    if (subscriber == nullptr || !traced_calls[id]) return;
    const CUpti_CallbackData data{.callbackSite = entering ? CUPTI_API_ENTER : CUPTI_API_EXIT,
                                  .functionName = CallName(id),
                                  .context = TheContext(),
                                  .correlationId = correlation_id};
    subscriber(user_data, CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
  }

  void OnContextEnd() override {
    const CUpti_CallbackFunc subscriber = callback;
    const CUpti_ResourceData data{.context = TheContext()};
    if (subscriber != nullptr && traces_context_end) {
      subscriber(user_data, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING,
                 &data);
    }
    Require(standin_cupti.sampled_contexts == 0, "sampling is disabled before its context ends");
  }

  void OnWork(const Work& work) override {
    if (work.name != nullptr) SampleKernel(work);
    const std::scoped_lock lock(mutex);
    if (!kinds.contains(work.kind) || request == nullptr) return;
    const size_t bytes = RecordBytes(work.kind);
    if (standin_cupti.records_to_drop > 0) {
      --standin_cupti.records_to_drop;
      ++dropped;
    } else if (!MakeRoom(bytes)) {
      ++dropped;
    } else {
      buffers.back().used += bytes;
      buffers.back().records.push_back(work);
    }
  }

  bool MakeRoom(size_t bytes) {
    if (!buffers.empty() && buffers.back().used + bytes <= buffers.back().size) return true;
    Buffer buffer;
    size_t most_records = 0;
    request(&buffer.bytes, &buffer.size, &most_records);
    Require(buffer.bytes != nullptr || standin_cupti.version >= kFirstVersionThatCanBeDeclined,
            "before CUDA 12.9, no buffer is declined");
    Require(std::bit_cast<uintptr_t>(buffer.bytes) % 8 == 0, "buffers are aligned to 8 bytes");
    if (buffer.bytes == nullptr || buffer.size < bytes) return false;
    buffers.push_back(buffer);
    return true;
  }

  CUptiResult Flush(bool forced) {
    std::unique_lock lock(mutex);
    const CUpti_BuffersCallbackCompleteFunc deliver = complete;
    if (deliver == nullptr) return CUPTI_ERROR_INVALID_OPERATION;
    std::vector<Buffer> ready;
    for (Buffer& buffer : std::exchange(buffers, {})) {
      const bool is_complete = buffer.records.back().end_ns() <= NowNs();
      (forced || is_complete ? ready : buffers).push_back(std::move(buffer));
    }
    lock.unlock();
    for (const Buffer& buffer : ready) {
      uint8_t* place = buffer.bytes;
      for (const Work& work : buffer.records) {
        WriteRecord(work, place);
        place += RecordBytes(work.kind);
      }
      deliver(nullptr, 0, buffer.bytes, buffer.size, buffer.used);
    }
    return CUPTI_SUCCESS;
  }

  CUptiResult SetKind(CUpti_ActivityKind kind, bool enable) {
    Require(kind != CUPTI_ACTIVITY_KIND_KERNEL, "kernels are not serialised");
    const std::scoped_lock lock(mutex);
    if (enable) kinds.insert(kind);
    if (!enable) kinds.erase(kind);
    standin_cupti.enabled_kinds = static_cast<int>(kinds.size());
    return CUPTI_SUCCESS;
  }
};

Cupti& cupti = *new Cupti;

CUpti_SubscriberHandle TheSubscriber() { return reinterpret_cast<CUpti_SubscriberHandle>(&cupti); }

}  // namespace

Controls& TheControls() { return standin_cupti; }

}  // namespace laggard::standin

using namespace laggard::standin;

CUptiResult cuptiGetVersion(uint32_t* version) {
  *version = standin_cupti.version;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetResultString(CUptiResult result, const char** text) {
  *text = result == CUPTI_ERROR_NOT_SUPPORTED ? "CUPTI_ERROR_NOT_SUPPORTED" : nullptr;
  return *text != nullptr ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* subscriber, CUpti_CallbackFunc callback,
                           void* user_data) {
  if (standin_cupti.subscribed.exchange(true)) {
    ++standin_cupti.refused_subscriptions;
    return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  }
  SetTracer(&cupti);
  cupti.user_data = user_data;
  cupti.callback = callback;
  *subscriber = TheSubscriber();
  ++standin_cupti.subscriptions;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle subscriber) {
  Require(subscriber == TheSubscriber() && standin_cupti.subscribed, "only a subscriber leaves");
  cupti.callback = nullptr;
  for (std::atomic<bool>& traced : cupti.traced_calls) traced = false;
  cupti.traces_context_end = false;
  standin_cupti.launch_callbacks = 0;
  standin_cupti.subscribed = false;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char** name) {
  *name = domain == CUPTI_CB_DOMAIN_DRIVER_API ? CallName(id) : nullptr;
  return *name != nullptr ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiEnableCallback(uint32_t enable, CUpti_SubscriberHandle subscriber,
                                CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  Require(subscriber == TheSubscriber() && standin_cupti.subscribed, "callbacks need a subscriber");
  if (domain == CUPTI_CB_DOMAIN_RESOURCE && id == CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING) {
    cupti.traces_context_end = enable != 0;
    return CUPTI_SUCCESS;
  }
  Require(domain == CUPTI_CB_DOMAIN_DRIVER_API && CallName(id) != nullptr, "callback ids exist");
  cupti.traced_calls[id] = enable != 0;
  standin_cupti.launch_callbacks =
      static_cast<int>(std::count(cupti.traced_calls.begin(), cupti.traced_calls.end(), true));
  return CUPTI_SUCCESS;
}

// A second client's callbacks silently replace the first's.
CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
  if (request == nullptr || complete == nullptr) return CUPTI_ERROR_INVALID_PARAMETER;
  const std::scoped_lock lock(cupti.mutex);
  cupti.request = request;
  cupti.complete = complete;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) { return cupti.SetKind(kind, true); }
CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) { return cupti.SetKind(kind, false); }

CUptiResult cuptiActivityEnableAndDump(CUpti_ActivityKind kind) {
  cupti.SetKind(kind, true);
  if (kind == CUPTI_ACTIVITY_KIND_DEVICE) cupti.OnWork({.kind = kind});
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t flag) {
  return cupti.Flush((flag & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED) != 0);
}

CUptiResult cuptiActivityGetNextRecord(uint8_t* buffer, size_t valid_bytes,
                                       CUpti_Activity** record) {
  if (buffer == nullptr) return CUPTI_ERROR_INVALID_PARAMETER;
  uint8_t* next = *record == nullptr
                      ? buffer
                      : reinterpret_cast<uint8_t*>(*record) + RecordBytes((*record)->kind);
  if (next >= buffer + valid_bytes) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  *record = reinterpret_cast<CUpti_Activity*>(next);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext, uint32_t, size_t* dropped) {
  const std::scoped_lock lock(cupti.mutex);
  *dropped = std::exchange(cupti.dropped, 0);
  return CUPTI_SUCCESS;
}
