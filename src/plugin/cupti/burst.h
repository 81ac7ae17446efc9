#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "plugin/cupti/activity.h"
#include "plugin/cupti/pc_sampler.h"

namespace laggard::cuda {

// One stretch in which we are CUPTI's subscriber. There is one at a time, and one thread drives it.
class Burst {
 public:
  struct Result {
    GpuWork work;  // valid while the burst lives
    PcSamples samples;
    bool taken_over = false;  // by another profiler, in whose favour the burst ended
  };

  // Throws CuptiUnusable, as when another profiler is the subscriber.
  Burst(const CuptiApi& api, const PythonFrames& python, bool sample_instructions);
  ~Burst();
  Burst(const Burst&) = delete;
  Burst& operator=(const Burst&) = delete;

  // Call it often. Returns false if the burst must end early.
  bool Poll();
  // Later launches are left out, while the GPU catches up with the earlier ones.
  void StopRecordingLaunches();
  Result Finish();

 private:
  static constexpr size_t kMostContexts = 32;

  static void CUPTIAPI OnCallback(void* unused, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                                  const void* data);
  void OnLaunch(const CUpti_CallbackData& call);
  void OnContextEnd(CUcontext context);
  void EnableLaunchCallbacks(bool enable);
  void Unsubscribe();

  const CuptiApi& api_;
  CUpti_SubscriberHandle subscriber_ = nullptr;
  const std::unique_ptr<LaunchStacks> stacks_;
  std::optional<ActivityTrace> activity_;
  std::array<std::atomic<CUcontext>, kMostContexts> contexts_{};  // those that have launched
  std::timed_mutex sampler_mutex_;
  std::optional<PcSampler> sampler_;
};

}  // namespace laggard::cuda
