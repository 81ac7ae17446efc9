#include "plugin/cupti/testing/workload.h"

#include <cuda.h>
#include <dlfcn.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <string>

// cuda.h renames some functions to their latest version.
#define NAME_OF(function) #function
#define DRIVER(function) Find<decltype(&(function))>(NAME_OF(function))
#define CHECKED(function, ...)                  \
  do {                                          \
    static const auto found = DRIVER(function); \
    Check(found(__VA_ARGS__), #function);       \
  } while (false)

namespace {

constexpr const char* kMatmul = "_Z6matmulIfEvl";  // void matmul<float>(long)
constexpr const char* kCollective = "_Z41ncclDevKernel_ReduceScatter_Sum_bf16_RINGl";

// The driver compiles this, so no CUDA compiler is needed.
constexpr const char* kPtxHead = ".version 6.0\n.target sm_70\n.address_size 64\n";
constexpr const char* kPtxSpin = R"((.param .u64 duration_ns) {
  .reg .pred %more;
  .reg .u64 %end, %now;
  ld.param.u64 %end, [duration_ns];
  mov.u64 %now, %globaltimer;
  add.u64 %end, %end, %now;
SPIN:
  mov.u64 %now, %globaltimer;
  setp.lt.u64 %more, %now, %end;
  @%more bra SPIN;
  ret;
}
)";

void* driver = nullptr;
CUdevice device = 0;
CUstream stream = nullptr;
CUfunction matmul = nullptr;
CUfunction collective = nullptr;
CUdeviceptr memory = 0;
const std::array<char, 4096> batch = {};

template <typename Function>
Function Find(const char* name) {
  return reinterpret_cast<Function>(dlsym(driver, name));
}

void Check(CUresult result, const char* function) {
  if (result == CUDA_SUCCESS) return;
  std::fprintf(stderr, "%s failed with CUDA error %d\n", function, result);
  std::_Exit(1);
}

void Launch(CUfunction kernel, int64_t duration_ns) {
  void* parameter = &duration_ns;
  CHECKED(cuLaunchKernel, kernel, 32, 1, 1, 128, 1, 1, 0, stream, &parameter, nullptr);
}

}  // namespace

extern "C" void ncclReduceScatter(int64_t duration_ns) { Launch(collective, duration_ns); }

namespace c10d {
struct ProcessGroupNCCL {
  static void reduce_scatter(int64_t duration_ns) { ncclReduceScatter(duration_ns); }
};
}  // namespace c10d

const char* StartGpu() {
  driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (driver == nullptr) return "there is no CUDA driver (libcuda.so.1)";
  if (DRIVER(cuInit)(0) != CUDA_SUCCESS || DRIVER(cuDeviceGet)(&device, 0) != CUDA_SUCCESS) {
    return "the CUDA driver finds no GPU";
  }
  const std::string ptx = std::string(kPtxHead) + ".visible .entry " + kMatmul + kPtxSpin +
                          ".visible .entry " + kCollective + kPtxSpin;
  CUcontext context = nullptr;
  CUmodule module = nullptr;
  CHECKED(cuDevicePrimaryCtxRetain, &context, device);
  CHECKED(cuCtxSetCurrent, context);
  CHECKED(cuModuleLoadData, &module, ptx.c_str());
  CHECKED(cuModuleGetFunction, &matmul, module, kMatmul);
  CHECKED(cuModuleGetFunction, &collective, module, kCollective);
  CHECKED(cuMemAlloc, &memory, batch.size());
  CHECKED(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  return nullptr;
}

void EndGpu() { CHECKED(cuDevicePrimaryCtxRelease, device); }
void Synchronize() { CHECKED(cuStreamSynchronize, stream); }
void ReduceScatter(int64_t duration_ns) { c10d::ProcessGroupNCCL::reduce_scatter(duration_ns); }
void Forward(int64_t duration_ns) { Launch(matmul, duration_ns); }
void Backward(int64_t duration_ns) { Launch(matmul, duration_ns); }

void LoadBatch() {
  CHECKED(cuMemcpyHtoDAsync, memory, batch.data(), batch.size(), stream);
  CHECKED(cuMemsetD8Async, memory, 0, batch.size(), stream);
}

void ReplayGraph(int64_t duration_ns) {
  static CUgraphExec executable = nullptr;
  if (executable == nullptr) {
    CUgraph graph = nullptr;
    CHECKED(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    Forward(duration_ns);
    ReduceScatter(duration_ns);
    CHECKED(cuStreamEndCapture, stream, &graph);
    CHECKED(cuGraphInstantiateWithFlags, &executable, graph, 0);
  }
  CHECKED(cuGraphLaunch, executable, stream);
}
