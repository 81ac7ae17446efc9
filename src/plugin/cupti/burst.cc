#include "plugin/cupti/burst.h"

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <string_view>
#include <thread>
#include <utility>

#include "plugin/background.h"

namespace laggard::cuda {
namespace {

// Each version of CUPTI has more ids, so calls are chosen by name.
constexpr CUpti_CallbackId kMostCallbackIds = 2048;
constexpr std::chrono::seconds kLongestWaitForSampler{1};

// A callback may still run after cuptiUnsubscribe, so the burst outlives those that have seen it.
constinit std::atomic<Burst*> current_burst = nullptr;
constinit std::atomic<int> running_callbacks = 0;

bool LaunchesGpuWork(std::string_view call) {
  for (const std::string_view prefix : {"__", "cuda", "cu"}) {
    if (call.starts_with(prefix)) call.remove_prefix(prefix.size());
  }
  return (call.starts_with("Launch") && !call.starts_with("LaunchHostFunc")) ||
         call.starts_with("GraphLaunch") || call.starts_with("Memcpy") ||
         call.starts_with("Memset");
}

}  // namespace

Burst::Burst(const CuptiApi& api, const PythonFrames& python, bool sample_instructions)
    : api_(api), stacks_(std::make_unique<LaunchStacks>(python)) {
  const CUptiResult result = api.subscribe(&subscriber_, OnCallback, nullptr);
  if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) {
    throw CuptiUnusable(
        "Another profiler, such as torch.profiler or Nsight, uses CUPTI, which allows only one.");
  }
  if (result != CUPTI_SUCCESS) {
    throw CuptiUnusable("CUPTI cannot trace this process: " + api.NameOf(result) + ".");
  }
  try {
    activity_.emplace(api, *stacks_);
  } catch (...) {
    Unsubscribe();
    throw;
  }
  if (sample_instructions) {
    sampler_.emplace(api);
    api.enable_callback(1, subscriber_, CUPTI_CB_DOMAIN_RESOURCE,
                        CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING);
  }
  current_burst = this;
  EnableLaunchCallbacks(true);
}

Burst::~Burst() { Unsubscribe(); }

void Burst::Unsubscribe() {
  if (subscriber_ != nullptr) api_.unsubscribe(std::exchange(subscriber_, nullptr));
  current_burst = nullptr;
  while (running_callbacks > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

// The runtime's come first, so that its launches never appear under the driver's name.
void Burst::EnableLaunchCallbacks(bool enable) {
  stacks_->SetComplete(false);
  for (const auto domain : {CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_CB_DOMAIN_DRIVER_API}) {
    for (CUpti_CallbackId id = 1; id < kMostCallbackIds; ++id) {
      const char* name = nullptr;
      if (api_.get_callback_name(domain, id, &name) == CUPTI_SUCCESS && name != nullptr &&
          LaunchesGpuWork(name)) {
        api_.enable_callback(enable ? 1 : 0, subscriber_, domain, id);
      }
    }
  }
  stacks_->SetComplete(enable);
}

void Burst::OnCallback(void* /*unused*/, CUpti_CallbackDomain domain, CUpti_CallbackId /*id*/,
                       const void* data) {
  const auto* call = static_cast<const CUpti_CallbackData*>(data);
  const bool ends_context = domain == CUPTI_CB_DOMAIN_RESOURCE;
  if (!ends_context && call->callbackSite != CUPTI_API_ENTER) return;
  const int saved_errno = errno;
  ++running_callbacks;
  try {
    Burst* burst = current_burst;
    if (burst != nullptr && ends_context) {
      burst->OnContextEnd(static_cast<const CUpti_ResourceData*>(data)->context);
    } else if (burst != nullptr) {
      burst->OnLaunch(*call);
    }
  } catch (const std::exception& error) {
    plugin::PrintFailure(error);
  }
  --running_callbacks;
  errno = saved_errno;
}

void Burst::OnLaunch(const CUpti_CallbackData& call) {
  stacks_->Record(call.correlationId, call.functionName != nullptr ? call.functionName : "");
  for (std::atomic<CUcontext>& slot : contexts_) {
    CUcontext known = slot.load(std::memory_order_relaxed);
    if (known == nullptr && slot.compare_exchange_strong(known, call.context)) return;
    if (known == call.context) return;
  }
}

void Burst::OnContextEnd(CUcontext context) {
  for (std::atomic<CUcontext>& slot : contexts_) {
    CUcontext ending = context;
    slot.compare_exchange_strong(ending, nullptr);
  }
  const std::unique_lock lock(sampler_mutex_,
                              std::chrono::system_clock::now() + kLongestWaitForSampler);
  if (lock && sampler_) sampler_->Stop(context);
}

bool Burst::Poll() {
  if (const std::scoped_lock lock(sampler_mutex_); sampler_) {
    for (const std::atomic<CUcontext>& slot : contexts_) {
      if (CUcontext context = slot) sampler_->Start(context);
    }
    sampler_->Poll();
  }
  return activity_->Poll();
}

void Burst::StopRecordingLaunches() { EnableLaunchCallbacks(false); }

Burst::Result Burst::Finish() {
  Result result;
  if (const std::scoped_lock lock(sampler_mutex_); sampler_) result.samples = sampler_->Finish();
  result.work = activity_->Finish();
  result.taken_over = activity_->taken_over();
  Unsubscribe();
  return result;
}

}  // namespace laggard::cuda
