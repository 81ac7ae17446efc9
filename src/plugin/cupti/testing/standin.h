#pragma once

// Stand-ins for the CUDA driver and CUPTI, which keep the rules in CUPTI's headers and abort when a
// client breaks one. The GPU has one stream, and a kernel runs for as many nanoseconds as its first
// parameter says.

#include <cuda.h>
#include <cupti_activity.h>
#include <cupti_version.h>

#include <atomic>
#include <cstdint>

namespace laggard::standin {

inline constexpr int64_t kCopyNs = 3000;
inline constexpr int64_t kFillNs = 2000;

// A test sets these at any time, and reads the counts. CUPTI exports them as `standin_cupti`.
struct Controls {
  std::atomic<uint32_t> version = CUPTI_API_VERSION;
  std::atomic<CUptiResult> sampling_result = CUPTI_SUCCESS;
  std::atomic<int> records_to_drop = 0;
  std::atomic<int> launch_callbacks = 0;  // how many are enabled
  std::atomic<int> enabled_kinds = 0;
  std::atomic<int> sampled_contexts = 0;
  std::atomic<int> subscriptions = 0;  // so far
  std::atomic<int> refused_subscriptions = 0;
  std::atomic<bool> subscribed = false;
};
// It is this when all calls that launch work are traced.
inline constexpr int kLaunchCallbacks = 5;

struct Work {
  CUpti_ActivityKind kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
  const char* name = nullptr;  // a kernel's; it lasts
  CUpti_ActivityMemcpyKind copy_kind = CUPTI_ACTIVITY_MEMCPY_KIND_UNKNOWN;
  int64_t duration_ns = 0;
  int64_t start_ns = 0;
  uint32_t correlation_id = 0;

  int64_t end_ns() const { return start_ns + duration_ns; }
};

// How the driver tells CUPTI what happens.
class Tracer {
 public:
  virtual ~Tracer() = default;
  virtual void OnCall(uint32_t callback_id, uint32_t correlation_id, bool entering) = 0;
  virtual void OnWork(const Work& work) = 0;
  virtual void OnContextEnd() = 0;
};

// In the driver.
void SetTracer(Tracer* tracer);
CUcontext TheContext();
int64_t NowNs();
void Require(bool kept, const char* rule);

// In CUPTI, between its two halves.
Controls& TheControls();
void SampleKernel(const Work& kernel);

}  // namespace laggard::standin
