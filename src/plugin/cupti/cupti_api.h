#pragma once

#include <cupti_activity.h>
#include <cupti_callbacks.h>
#include <cupti_pcsampling.h>
#include <cupti_version.h>

#include <stdexcept>
#include <string>

namespace laggard::cuda {

// What cuptiGetVersion gives for each toolkit.
inline constexpr uint32_t kCuda12Version = 19;
inline constexpr uint32_t kCuda124Version = 22;
inline constexpr uint32_t kCuda129Version = 27;
inline constexpr uint32_t kCuda14Version = 140000;

// Why this process can have no more CUDA profiles, as a sentence.
class CuptiUnusable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// CUPTI's functions. cuptiFinalize is not among them: it crashes jobs that use CUDA graphs.
struct CuptiApi {
  uint32_t version = 0;
  decltype(&cuptiGetResultString) get_result_string = nullptr;
  decltype(&cuptiSubscribe) subscribe = nullptr;
  decltype(&cuptiUnsubscribe) unsubscribe = nullptr;
  decltype(&cuptiGetCallbackName) get_callback_name = nullptr;
  decltype(&cuptiEnableCallback) enable_callback = nullptr;
  decltype(&cuptiActivityRegisterCallbacks) register_buffer_callbacks = nullptr;
  decltype(&cuptiActivityEnable) enable_activity = nullptr;
  decltype(&cuptiActivityEnableAndDump) enable_and_dump_activity = nullptr;
  decltype(&cuptiActivityDisable) disable_activity = nullptr;
  decltype(&cuptiActivityFlushAll) flush = nullptr;
  decltype(&cuptiActivityGetNextRecord) get_next_record = nullptr;
  decltype(&cuptiActivityGetNumDroppedRecords) get_dropped_records = nullptr;
  decltype(&cuptiPCSamplingEnable) enable_sampling = nullptr;
  decltype(&cuptiPCSamplingDisable) disable_sampling = nullptr;
  decltype(&cuptiPCSamplingGetNumStallReasons) count_stall_reasons = nullptr;
  decltype(&cuptiPCSamplingGetStallReasons) get_stall_reasons = nullptr;
  decltype(&cuptiPCSamplingSetConfigurationAttribute) configure_sampling = nullptr;
  decltype(&cuptiPCSamplingGetData) get_samples = nullptr;

  std::string NameOf(CUptiResult result) const;
};

// Loads `library`, or if that is empty the CUPTI that the process has, or else one that the loader
// finds. It stays loaded. Throws CuptiUnusable.
CuptiApi LoadCupti(const std::string& library);

}  // namespace laggard::cuda
