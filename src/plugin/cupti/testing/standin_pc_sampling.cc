// CUPTI's continuous PC sampling. Every kernel spends three quarters of its samples at 0x10,
// waiting for memory, and the rest at 0x1a0, at a barrier.

#include <cupti_pcsampling.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <mutex>
#include <span>
#include <vector>

#include "plugin/cupti/testing/standin.h"

namespace laggard::standin {
namespace {

constexpr uint32_t kFirstVersionWithThisStride = 22;
constexpr uint32_t kFirstCounter = 7;
constexpr std::array kCounters = {"smsp__pcsamp_sample_count",
                                  "smsp__pcsamp_warps_issue_stalled_long_scoreboard",
                                  "smsp__pcsamp_warps_issue_stalled_long_scoreboard_not_issued",
                                  "smsp__pcsamp_warps_issue_stalled_barrier"};
constexpr size_t kLargestHardwareBuffer = 64 << 20;
// The newest are still in the hardware's buffer, and come only when sampling is disabled.
constexpr size_t kUnconsumedInstructions = 1;

struct Instruction {
  const char* function = nullptr;
  uint64_t offset = 0;
  std::array<uint32_t, kCounters.size()> samples = {};
};

struct Sampling {
  std::mutex mutex;
  bool enabled = false;
  CUpti_PCSamplingData* configured = nullptr;
  std::vector<uint32_t> wanted;  // all, if empty
  std::deque<Instruction> waiting;

  void Fill(CUpti_PCSamplingData& data, size_t held_back) {
    Require(data.size == sizeof data && data.collectNumPcs > 0, "a sample buffer has its sizes");
    for (data.totalNumPcs = 0; data.totalNumPcs < data.collectNumPcs && waiting.size() > held_back;
         waiting.pop_front()) {
      CUpti_PCSamplingPCData& out = data.pPcData[data.totalNumPcs++];
      Require(out.size == sizeof out, "each instruction has its size");
      out.functionName = const_cast<char*>(waiting.front().function);
      out.pcOffset = waiting.front().offset;
      out.stallReasonCount = 0;
      for (uint32_t i = 0; i < kCounters.size(); ++i) {
        const bool is_wanted = wanted.empty() || std::ranges::count(wanted, kFirstCounter + i) > 0;
        const uint32_t samples = waiting.front().samples[i];
        if (is_wanted && samples > 0) {
          out.stallReason[out.stallReasonCount++] = {kFirstCounter + i, samples};
        }
      }
    }
    data.remainingNumPcs = waiting.size() - std::min(held_back, waiting.size());
  }
};

Sampling& sampling = *new Sampling;

template <typename Parameters>
std::unique_lock<std::mutex> Enter(const Parameters* parameters) {
  Require(parameters->size == sizeof *parameters && parameters->pPriv == nullptr &&
              parameters->ctx == TheContext(),
          "parameters have their size, no private pointer and a context");
  Require(TheControls().version >= kFirstVersionWithThisStride, "the client knows this layout");
  return std::unique_lock(sampling.mutex);
}

}  // namespace

void SampleKernel(const Work& kernel) {
  if (TheControls().sampled_contexts == 0) return;
  const std::scoped_lock lock(sampling.mutex);
  sampling.waiting.push_back({kernel.name, 0x10, {30, 30, 20, 0}});
  sampling.waiting.push_back({kernel.name, 0x1a0, {10, 0, 0, 10}});
}

}  // namespace laggard::standin

using namespace laggard::standin;

CUptiResult cuptiPCSamplingEnable(CUpti_PCSamplingEnableParams* parameters) {
  const auto lock = Enter(parameters);
  Require(!sampling.enabled, "sampling is enabled once");
  const CUptiResult result = TheControls().sampling_result;
  sampling.enabled = result == CUPTI_SUCCESS;
  return result;
}

CUptiResult cuptiPCSamplingDisable(CUpti_PCSamplingDisableParams* parameters) {
  const auto lock = Enter(parameters);
  Require(sampling.enabled, "only enabled sampling is disabled");
  if (sampling.configured != nullptr) sampling.Fill(*sampling.configured, 0);
  sampling.enabled = false;
  sampling.configured = nullptr;
  sampling.waiting.clear();
  TheControls().sampled_contexts = 0;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingGetNumStallReasons(
    CUpti_PCSamplingGetNumStallReasonsParams* parameters) {
  const auto lock = Enter(parameters);
  *parameters->numStallReasons = kCounters.size();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingGetStallReasons(CUpti_PCSamplingGetStallReasonsParams* parameters) {
  const auto lock = Enter(parameters);
  for (size_t i = 0; i < std::min(parameters->numStallReasons, kCounters.size()); ++i) {
    parameters->stallReasonIndex[i] = kFirstCounter + i;
    std::strncpy(parameters->stallReasons[i], kCounters[i], CUPTI_STALL_REASON_STRING_SIZE);
  }
  return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingSetConfigurationAttribute(
    CUpti_PCSamplingConfigurationInfoParams* parameters) {
  const auto lock = Enter(parameters);
  if (!sampling.enabled) return CUPTI_ERROR_INVALID_OPERATION;
  size_t hardware_bytes = 512 << 20;
  for (const auto& [type, status, value] :
       std::span(parameters->pPCSamplingConfigurationInfo, parameters->numAttributes)) {
    if (type == CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_PERIOD) {
      const uint32_t period = value.samplingPeriodData.samplingPeriod;
      if (period < 5 || period > 31) return CUPTI_ERROR_INVALID_PARAMETER;
    } else if (type == CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_COLLECTION_MODE) {
      Require(
          value.collectionModeData.collectionMode == CUPTI_PC_SAMPLING_COLLECTION_MODE_CONTINUOUS,
          "kernels are not serialised");
    } else if (type == CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_HARDWARE_BUFFER_SIZE) {
      hardware_bytes = value.hardwareBufferSizeData.hardwareBufferSize;
    } else if (type == CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_STALL_REASON) {
      const auto& [count, indexes] = value.stallReasonData;
      sampling.wanted.assign(indexes, indexes + count);
    } else if (type == CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_DATA_BUFFER) {
      sampling.configured =
          static_cast<CUpti_PCSamplingData*>(value.samplingDataBufferData.samplingDataBuffer);
    }
  }
  Require(hardware_bytes <= kLargestHardwareBuffer, "the job's GPU memory is spared");
  Require(sampling.configured != nullptr, "a sample buffer is configured");
  TheControls().sampled_contexts = 1;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiPCSamplingGetData(CUpti_PCSamplingGetDataParams* parameters) {
  const auto lock = Enter(parameters);
  if (!sampling.enabled) return CUPTI_ERROR_INVALID_OPERATION;
  sampling.Fill(*static_cast<CUpti_PCSamplingData*>(parameters->pcSamplingData),
                kUnconsumedInstructions);
  return CUPTI_SUCCESS;
}
