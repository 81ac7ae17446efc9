// The few functions of the CUDA driver that the workload calls.

#include <cupti_driver_cbid.h>
#include <dlfcn.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "plugin/cupti/testing/standin.h"

namespace laggard::standin {
namespace {

std::atomic<Tracer*> tracer = nullptr;
// It wraps soon.
std::atomic<uint32_t> last_correlation_id = UINT32_MAX - 7;
std::mutex stream_mutex;
int64_t stream_free_ns = 0;
std::vector<Work>* captured = nullptr;

CUresult Submit(uint32_t callback_id, std::span<const Work> all) {
  const uint32_t correlation_id = ++last_correlation_id;
  Tracer* const listener = tracer;
  if (listener != nullptr) listener->OnCall(callback_id, correlation_id, true);
  for (Work work : all) {
    const std::scoped_lock lock(stream_mutex);
    if (captured != nullptr) {
      captured->push_back(work);
      continue;
    }
    work.correlation_id = correlation_id;
    work.start_ns = std::max(stream_free_ns, NowNs());
    stream_free_ns = work.end_ns();
    if (listener != nullptr) listener->OnWork(work);
  }
  if (listener != nullptr) listener->OnCall(callback_id, correlation_id, false);
  return CUDA_SUCCESS;
}

CUresult Submit(uint32_t callback_id, const Work& work) { return Submit(callback_id, {&work, 1}); }

// For results that only have to be something.
template <typename Handle>
CUresult Give(Handle* handle, Handle value = {}) {
  *handle = value;
  return CUDA_SUCCESS;
}

}  // namespace

void SetTracer(Tracer* new_tracer) { tracer = new_tracer; }
CUcontext TheContext() { return reinterpret_cast<CUcontext>(&stream_mutex); }
int64_t NowNs() { return std::chrono::system_clock::now().time_since_epoch().count(); }

void Require(bool kept, const char* rule) {
  if (kept) return;
  std::fprintf(stderr, "stand-in CUPTI: a rule is broken: %s\n", rule);
  std::abort();
}

}  // namespace laggard::standin

using namespace laggard::standin;

CUresult cuInit(unsigned /*flags*/) {
  const char* path = std::getenv("CUDA_INJECTION64_PATH");
  if (path == nullptr) return CUDA_SUCCESS;
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  Require(library != nullptr, "the injected library can be loaded");
  const auto initialize = reinterpret_cast<int (*)()>(dlsym(library, "InitializeInjection"));
  Require(initialize != nullptr && initialize() == 1, "InitializeInjection returns 1");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int /*ordinal*/) { return Give(device); }
CUresult cuCtxSetCurrent(CUcontext /*context*/) { return CUDA_SUCCESS; }
CUresult cuModuleLoadData(CUmodule* module, const void* /*image*/) { return Give(module); }
CUresult cuMemAlloc(CUdeviceptr* memory, size_t /*bytes*/) { return Give(memory); }
CUresult cuStreamCreate(CUstream* stream, unsigned /*flags*/) { return Give(stream); }

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice /*device*/) {
  return Give(context, TheContext());
}

CUresult cuDevicePrimaryCtxRelease(CUdevice /*device*/) {
  if (Tracer* listener = tracer) listener->OnContextEnd();
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule /*module*/, const char* name) {
  return Give(function, reinterpret_cast<CUfunction>(strdup(name)));
}

CUresult cuLaunchKernel(CUfunction function, unsigned, unsigned, unsigned, unsigned, unsigned,
                        unsigned, unsigned, CUstream, void** parameters, void**) {
  return Submit(CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel,
                {.name = reinterpret_cast<const char*>(function),
                 .duration_ns = *static_cast<int64_t*>(parameters[0])});
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr, const void*, size_t, CUstream) {
  return Submit(CUPTI_DRIVER_TRACE_CBID_cuMemcpyHtoDAsync_v2,
                {CUPTI_ACTIVITY_KIND_MEMCPY, nullptr, CUPTI_ACTIVITY_MEMCPY_KIND_HTOD, kCopyNs});
}

CUresult cuMemsetD8Async(CUdeviceptr, unsigned char, size_t, CUstream) {
  return Submit(CUPTI_DRIVER_TRACE_CBID_cuMemsetD8Async,
                {.kind = CUPTI_ACTIVITY_KIND_MEMSET, .duration_ns = kFillNs});
}

CUresult cuStreamBeginCapture(CUstream, CUstreamCaptureMode) {
  const std::scoped_lock lock(stream_mutex);
  captured = new std::vector<Work>;
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream, CUgraph* graph) {
  const std::scoped_lock lock(stream_mutex);
  return Give(graph, reinterpret_cast<CUgraph>(std::exchange(captured, nullptr)));
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  return Give(executable, reinterpret_cast<CUgraphExec>(graph));
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream) {
  return Submit(CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch,
                *reinterpret_cast<const std::vector<Work>*>(executable));
}

CUresult cuStreamSynchronize(CUstream) {
  std::unique_lock lock(stream_mutex);
  const int64_t end_ns = stream_free_ns;
  lock.unlock();
  while (NowNs() <= end_ns) std::this_thread::sleep_for(std::chrono::nanoseconds(end_ns - NowNs()));
  return CUDA_SUCCESS;
}
