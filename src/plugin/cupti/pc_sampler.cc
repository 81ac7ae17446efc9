#include "plugin/cupti/pc_sampler.h"

#include <array>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace laggard::cuda {
namespace {

constexpr uint32_t kLog2CyclesPerSample = 20;      // under 2,000 samples a second on each SM
constexpr size_t kHardwareBufferBytes = 16 << 20;  // the default is 512 MB
constexpr size_t kInstructionsPerBuffer = 4096;
// A backlog must not make the burst longer.
constexpr int kMostReadsPerPoll = 6;
constexpr size_t kMostPlaces = 1 << 16;

constexpr const char* kLostSamplesNote =
    "Some PC samples were lost, so the shares of instructions are less exact.";

// Other counters are totals, or count a part of these again.
std::optional<std::string_view> StallReasonOf(std::string_view counter) {
  constexpr std::string_view kPrefix = "smsp__pcsamp_warps_issue_stalled_";
  if (!counter.starts_with(kPrefix) || counter.ends_with("_not_issued")) return std::nullopt;
  return counter.substr(kPrefix.size());
}

}  // namespace

// Room for CUPTI to write into. The function names that it leaves there are shared with its other
// records, so are never freed.
class PcSampler::Buffer {
 public:
  void Allocate(size_t reason_count) {
    instructions_.resize(kInstructionsPerBuffer);
    reasons_.resize(kInstructionsPerBuffer * reason_count);
    for (size_t i = 0; i < instructions_.size(); ++i) {
      instructions_[i].size = sizeof(CUpti_PCSamplingPCData);
      instructions_[i].stallReason = reasons_.data() + i * reason_count;
    }
    data_ = {.size = sizeof data_,
             .collectNumPcs = instructions_.size(),
             .pPcData = instructions_.data()};
  }
  CUpti_PCSamplingData& data() { return data_; }

 private:
  CUpti_PCSamplingData data_ = {};
  std::vector<CUpti_PCSamplingPCData> instructions_;
  std::vector<CUpti_PCSamplingStallReason> reasons_;
};

struct PcSampler::Session {
  std::map<uint32_t, std::string> reasons;  // by CUPTI's index
  Buffer configured;                        // CUPTI's own, until sampling is disabled
  Buffer polled;
};

PcSampler::PcSampler(const CuptiApi& api) : api_(api) {}

PcSampler::~PcSampler() {
  for (const auto& [context, session] : sessions_) {
    CUpti_PCSamplingDisableParams disable{CUpti_PCSamplingDisableParamsSize, nullptr, context};
    if (session) api_.disable_sampling(&disable);
  }
}

void PcSampler::Start(CUcontext context) {
  const auto [entry, is_new] = sessions_.try_emplace(context);
  if (!is_new) return;
  // Its array of instructions has another stride.
  if (api_.version < kCuda124Version) {
    samples_.notes.emplace("Instructions are left out: they need the CUPTI of CUDA 12.4 or later.");
    samples_.refused = true;
    return;
  }
  auto session = std::make_unique<Session>();
  CUpti_PCSamplingEnableParams enable{CUpti_PCSamplingEnableParamsSize, nullptr, context};
  if (const CUptiResult result = api_.enable_sampling(&enable); result != CUPTI_SUCCESS) {
    return NoteFailure(result);
  }
  entry->second = std::move(session);
  if (const CUptiResult result = Configure(context, *entry->second); result != CUPTI_SUCCESS) {
    NoteFailure(result);
    CUpti_PCSamplingDisableParams disable{CUpti_PCSamplingDisableParamsSize, nullptr, context};
    api_.disable_sampling(&disable);
    entry->second.reset();
  }
}

CUptiResult PcSampler::Configure(CUcontext context, Session& session) const {
  size_t count = 0;
  CUpti_PCSamplingGetNumStallReasonsParams counting{CUpti_PCSamplingGetNumStallReasonsParamsSize,
                                                    nullptr, context, &count};
  if (const CUptiResult result = api_.count_stall_reasons(&counting)) return result;
  std::vector<uint32_t> indexes(count);
  std::vector<std::array<char, CUPTI_STALL_REASON_STRING_SIZE + 1>> texts(count);
  std::vector<char*> names(count);
  for (size_t i = 0; i < count; ++i) names[i] = texts[i].data();
  CUpti_PCSamplingGetStallReasonsParams naming{CUpti_PCSamplingGetStallReasonsParamsSize,
                                               nullptr,
                                               context,
                                               count,
                                               indexes.data(),
                                               names.data()};
  if (const CUptiResult result = api_.get_stall_reasons(&naming)) return result;
  for (size_t i = 0; i < count; ++i) {
    if (const auto reason = StallReasonOf(names[i])) session.reasons[indexes[i]] = *reason;
  }
  if (session.reasons.empty()) return CUPTI_ERROR_NOT_SUPPORTED;
  session.configured.Allocate(count);
  session.polled.Allocate(count);
  std::erase_if(indexes, [&](uint32_t index) { return !session.reasons.contains(index); });

  using Setting = CUpti_PCSamplingConfigurationInfo;
  std::array settings = {
      Setting{
          .attributeType = CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_COLLECTION_MODE,
          .attributeData = {.collectionModeData = {CUPTI_PC_SAMPLING_COLLECTION_MODE_CONTINUOUS}}},
      Setting{.attributeType = CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_PERIOD,
              .attributeData = {.samplingPeriodData = {kLog2CyclesPerSample}}},
      Setting{.attributeType = CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_HARDWARE_BUFFER_SIZE,
              .attributeData = {.hardwareBufferSizeData = {kHardwareBufferBytes}}},
      Setting{.attributeType = CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_STALL_REASON,
              .attributeData = {.stallReasonData = {indexes.size(), indexes.data()}}},
      Setting{.attributeType = CUPTI_PC_SAMPLING_CONFIGURATION_ATTR_TYPE_SAMPLING_DATA_BUFFER,
              .attributeData = {.samplingDataBufferData = {&session.configured.data()}}},
  };
  CUpti_PCSamplingConfigurationInfoParams configuring{CUpti_PCSamplingConfigurationInfoParamsSize,
                                                      nullptr, context, settings.size(),
                                                      settings.data()};
  return api_.configure_sampling(&configuring);
}

void PcSampler::Stop(CUcontext context) {
  const std::unique_ptr<Session>& session = sessions_[context];
  if (!session) return;
  Read(context, *session);
  CUpti_PCSamplingDisableParams disable{CUpti_PCSamplingDisableParamsSize, nullptr, context};
  const bool disabled = api_.disable_sampling(&disable) == CUPTI_SUCCESS;
  std::unique_ptr<Session> ended = std::move(sessions_[context]);
  // What does not fit in the last buffer is discarded.
  if (ended->configured.data().remainingNumPcs > 0) samples_.notes.emplace(kLostSamplesNote);
  if (disabled) return Add(ended->configured.data(), *ended);
  samples_.refused = true;
  [[maybe_unused]] Session* cupti_may_still_write_to = ended.release();
}

void PcSampler::Poll() {
  for (const auto& [context, session] : sessions_) {
    if (session) Read(context, *session);
  }
}

PcSamples PcSampler::Finish() {
  for (const auto& [context, session] : sessions_) Stop(context);
  return std::move(samples_);
}

void PcSampler::Read(CUcontext context, Session& session) {
  CUpti_PCSamplingData& data = session.polled.data();
  CUpti_PCSamplingGetDataParams reading{CUpti_PCSamplingGetDataParamsSize, nullptr, context, &data};
  for (int read = 0; read < kMostReadsPerPoll; ++read) {
    data.totalNumPcs = data.remainingNumPcs = 0;
    if (api_.get_samples(&reading) != CUPTI_SUCCESS) {
      samples_.notes.emplace(kLostSamplesNote);
      return;
    }
    Add(data, session);
    if (data.remainingNumPcs == 0) return;
  }
}

void PcSampler::Add(const CUpti_PCSamplingData& data, const Session& session) {
  bool lost = data.droppedSamples > 0;
  for (const auto& instruction :
       std::span(data.pPcData, std::min(data.totalNumPcs, kInstructionsPerBuffer))) {
    if (instruction.functionName == nullptr) continue;
    for (const auto& stall : std::span(instruction.stallReason, instruction.stallReasonCount)) {
      const auto reason = session.reasons.find(stall.pcSamplingStallReasonIndex);
      if (reason == session.reasons.end() || stall.samples == 0) continue;
      if (place_count_ == kMostPlaces) {
        lost = true;
        break;
      }
      uint64_t& count = samples_.by_function[instruction.functionName]
                                            [{uint64_t{instruction.pcOffset}, reason->second}];
      if (count == 0) ++place_count_;
      count += stall.samples;
    }
  }
  if (lost) samples_.notes.emplace(kLostSamplesNote);
}

void PcSampler::NoteFailure(CUptiResult result) {
  std::string note = "Instructions are left out: ";
  if (result == CUPTI_ERROR_INSUFFICIENT_PRIVILEGES ||
      result == CUPTI_ERROR_VIRTUALIZED_DEVICE_INSUFFICIENT_PRIVILEGES) {
    note +=
        "this user may not read the GPU's counters. That takes CAP_SYS_ADMIN, or the driver "
        "option NVreg_RestrictProfilingToAdminUsers=0.";
  } else if (result == CUPTI_ERROR_HARDWARE_BUSY) {
    note +=
        "another program holds the GPU's counters. If it is DCGM, `dcgmi profile --pause` "
        "frees them.";
  } else {
    note += "PC sampling failed with " + api_.NameOf(result) + ".";
  }
  samples_.notes.insert(std::move(note));
  samples_.refused |= result != CUPTI_ERROR_HARDWARE_BUSY;
}

}  // namespace laggard::cuda
