#include "sensors/nvml_gpu.h"

#include <algorithm>

#include "sensors/kernel_file.h"

namespace laggard::sensors {
namespace {

constexpr CheckName kClocks = CheckName::kClocks;
constexpr CheckName kLinks = CheckName::kLinks;
constexpr CheckName kHealth = CheckName::kGpuHealth;

template <typename Function>
std::string AskText(const Function& function, nvmlDevice_t handle) {
  std::array<char, 128> text{};
  function(handle, text.data(), static_cast<unsigned>(text.size() - 1));
  return text.data();
}

std::vector<NvmlQuery::Field> SlowFields(const Nvml& nvml) {
  std::vector<NvmlQuery::Field> fields = {
      {NVML_FI_DEV_MEMORY_TEMP, Metric::kMemoryTemperatureC, kClocks},
      {NVML_FI_DEV_PERF_POLICY_POWER, Metric::kPowerCapNs, kClocks},
      {NVML_FI_DEV_PCIE_REPLAY_COUNTER, Metric::kPcieReplays, kLinks},
      {NVML_FI_DEV_ECC_SBE_VOL_TOTAL, Metric::kCorrectedErrors, kHealth},
      {NVML_FI_DEV_ECC_DBE_VOL_TOTAL, Metric::kUncorrectedErrors, kHealth},
      // A GPU either remaps rows or retires pages.
      {NVML_FI_DEV_REMAPPED_PENDING, Metric::kRemapPending, kHealth},
      {NVML_FI_DEV_RETIRED_PENDING, Metric::kRemapPending, kHealth},
      {NVML_FI_DEV_REMAPPED_FAILURE, Metric::kRemapFailed, kHealth},
      {NVML_FI_DEV_REMAPPED_COR, Metric::kRemappedRows, kHealth},
      {NVML_FI_DEV_REMAPPED_UNC, Metric::kRemappedRows, kHealth},
      {NVML_FI_DEV_GET_GPU_RECOVERY_ACTION, Metric::kRecoveryAction, kHealth}};
  if (const auto& timers = nvml.slowdown_timers) {
    fields.push_back({(*timers)[0], Metric::kSoftwareThermalNs, kClocks});
    fields.push_back({(*timers)[1], Metric::kHardwareThermalNs, kClocks});
    fields.push_back({(*timers)[2], Metric::kPowerBrakeNs, kClocks});
  } else {
    fields.push_back({NVML_FI_DEV_PERF_POLICY_THERMAL, Metric::kSoftwareThermalNs, kClocks});
  }
  return fields;
}

// Older and virtual GPUs' drivers give some counters through calls of their own, and not as fields.
void ReadCountersWithNoField(NvmlQuery& query) {
  const Nvml& nvml = query.nvml();
  nvmlDevice_t gpu = query.handle();
  constexpr const char* kWhat = "the GPU's counters";
  for (const auto& [metric, type] :
       {std::pair(Metric::kCorrectedErrors, NVML_MEMORY_ERROR_TYPE_CORRECTED),
        std::pair(Metric::kUncorrectedErrors, NVML_MEMORY_ERROR_TYPE_UNCORRECTED)}) {
    unsigned long long count = 0;
    if (!query.Has(metric) &&
        query.Succeeded(nvml.DeviceGetTotalEccErrors(gpu, type, NVML_VOLATILE_ECC, &count), kHealth,
                        kWhat))
      query.Add(metric, static_cast<int64_t>(count));
  }
  if (!query.Has(Metric::kPcieReplays))
    query.Add(Metric::kPcieReplays, kLinks, kWhat, nvml.DeviceGetPcieReplayCounter);
  if (query.Has(Metric::kRemapPending)) return;
  unsigned corrected = 0;
  unsigned uncorrected = 0;
  unsigned pending = 0;
  unsigned failed = 0;
  nvmlEnableState_t retiring{};
  if (query.Succeeded(nvml.DeviceGetRemappedRows(gpu, &corrected, &uncorrected, &pending, &failed),
                      kHealth, kWhat)) {
    query.Add(Metric::kRemappedRows, int64_t{corrected} + uncorrected);
    query.Add(Metric::kRemapPending, pending != 0);
    query.Add(Metric::kRemapFailed, failed != 0);
  } else if (query.Succeeded(nvml.DeviceGetRetiredPagesPendingStatus(gpu, &retiring), kHealth,
                             kWhat)) {
    query.Add(Metric::kRemapPending, retiring == NVML_FEATURE_ENABLED);
  }
}

// In the kernel's form; empty if the driver does not say.
std::string AskNearCpus(const Nvml& nvml, nvmlDevice_t gpu) {
  constexpr size_t kWordBits = 8 * sizeof(unsigned long);
  std::array<unsigned long, 64> words{};
  if (nvml.DeviceGetCpuAffinity(gpu, static_cast<unsigned>(words.size() - 1), words.data()) !=
      NVML_SUCCESS)
    return "";
  const auto is_near = [&](size_t cpu) {
    return (words[cpu / kWordBits] >> cpu % kWordBits & 1) != 0;
  };
  std::string list;
  for (size_t cpu = 0; cpu < (words.size() - 1) * kWordBits; ++cpu) {
    if (!is_near(cpu)) continue;
    AppendItem(list, std::to_string(cpu));
    const size_t first = cpu;
    while (is_near(cpu + 1)) ++cpu;
    if (cpu > first) list += "-" + std::to_string(cpu);
  }
  return list;
}

void ReadClocks(NvmlQuery& query) {
  const Nvml& nvml = query.nvml();
  nvmlDevice_t gpu = query.handle();
  query.Add(Metric::kSmClockMhz, kClocks, "the clocks", nvml.DeviceGetClockInfo, NVML_CLOCK_SM);
  query.Add(Metric::kPowerMw, kClocks, "the power", nvml.DeviceGetPowerUsage);
  query.Add(Metric::kPowerLimitMw, kClocks, "the power", nvml.DeviceGetEnforcedPowerLimit);
  if (!query.Has(Metric::kPowerLimitMw))
    query.Add(Metric::kPowerLimitMw, kClocks, "the power", nvml.DeviceGetPowerManagementLimit);

  unsigned long long reasons = 0;
  nvmlReturn_t result = nvml.DeviceGetCurrentClocksEventReasons(gpu, &reasons);
  if (IsLacking(result)) result = nvml.DeviceGetCurrentClocksThrottleReasons(gpu, &reasons);
  if (query.Succeeded(result, kClocks, "the clocks")) {
    query.Add(Metric::kClockReasons, static_cast<int64_t>(reasons));
  }
  nvmlUtilization_t use{};
  if (query.Succeeded(nvml.DeviceGetUtilizationRates(gpu, &use), kClocks, "the utilisation")) {
    query.Add(Metric::kUtilisationPercent, use.gpu);
  }
  nvmlTemperature_t heat{.version = nvmlTemperature_v1, .sensorType = NVML_TEMPERATURE_GPU};
  result = nvml.DeviceGetTemperatureV(gpu, &heat);
  if (query.Succeeded(result, kClocks, "the temperature")) {
    query.Add(Metric::kTemperatureC, heat.temperature);
  } else if (IsLacking(result)) {
    query.Add(Metric::kTemperatureC, kClocks, "the temperature", nvml.DeviceGetTemperature,
              NVML_TEMPERATURE_GPU);
  }
}

void ReadFabric(NvmlQuery& query) {
  // Version 2 is the first that this call took, so the most drivers know it.
  nvmlGpuFabricInfoV_t fabric{.version = nvmlGpuFabricInfo_v2};
  nvmlReturn_t result = query.nvml().DeviceGetGpuFabricInfoV(query.handle(), &fabric);
  if (IsLacking(result)) {
    nvmlGpuFabricInfo_t old{};
    result = query.nvml().DeviceGetGpuFabricInfo(query.handle(), &old);
    fabric.state = old.state;
    fabric.status = old.status;
  }
  if (!query.Succeeded(result, kLinks, "the fabric's state") ||
      fabric.state == NVML_GPU_FABRIC_STATE_NOT_SUPPORTED) {
    return;
  }
  const bool completed = fabric.state == NVML_GPU_FABRIC_STATE_COMPLETED;
  if (completed && fabric.status == NVML_ERROR_NOT_SUPPORTED) return;
  query.Add(Metric::kFabricFailed, completed && fabric.status == NVML_SUCCESS ? 0 : 1);
}

template <typename Info, typename Function>
nvmlReturn_t ListWith(const Function& function, NvmlQuery& query, std::vector<GpuProcess>& list) {
  constexpr unsigned kUsualMost = 32;
  std::vector<Info> infos(kUsualMost);
  unsigned count = kUsualMost;
  nvmlReturn_t result = function(query.handle(), &count, infos.data());
  if (result == NVML_ERROR_INSUFFICIENT_SIZE) {
    count += kUsualMost;
    infos.resize(count);
    result = function(query.handle(), &count, infos.data());
  }
  infos.resize(result == NVML_SUCCESS ? std::min<size_t>(count, infos.size()) : 0);
  for (const Info& info : infos) {
    const auto bytes = static_cast<int64_t>(info.usedGpuMemory);
    list.push_back({info.pid, query.sample().devices[0].gpu,
                    bytes >= 0 ? std::optional(bytes) : std::nullopt});
  }
  return result;
}

std::vector<GpuProcess> ListProcesses(NvmlQuery& query) {
  const Nvml& nvml = query.nvml();
  std::vector<GpuProcess> list;
  nvmlReturn_t result =
      ListWith<nvmlProcessInfo_t>(nvml.DeviceGetComputeRunningProcesses_v3, query, list);
  if (IsLacking(result)) {
    result = ListWith<nvmlProcessInfo_v2_t>(nvml.DeviceGetComputeRunningProcesses_v2, query, list);
  }
  if (IsLacking(result)) {
    result = ListWith<nvmlProcessInfo_v1_t>(nvml.DeviceGetComputeRunningProcesses, query, list);
  }
  query.Succeeded(result, CheckName::kHostLoad, "the GPU's processes");
  return list;
}

}  // namespace

NvmlGpu::NvmlGpu(std::shared_ptr<const Nvml> nvml, unsigned index, std::string root)
    : nvml_(std::move(nvml)), index_(index), root_(std::move(root)), fields_(SlowFields(*nvml_)) {
  constants_.devices.push_back({.kind = DeviceKind::kGpu, .gpu = {.index = index}});
}

nvmlReturn_t NvmlGpu::Identify() {
  nvmlDevice_t handle = nullptr;
  nvmlPciInfo_t pci{};
  nvmlReturn_t result = nvml_->DeviceGetHandleByIndex_v2(index_, &handle);
  if (result == NVML_SUCCESS) result = nvml_->DeviceGetPciInfo_v3(handle, &pci);
  if (handle == nullptr || (result != NVML_SUCCESS && !IsLacking(result))) return result;
  handle_ = handle;
  pci.busId[sizeof pci.busId - 1] = '\0';
  Gpu& gpu = constants_.devices[0].gpu;
  gpu.uuid = AskText(nvml_->DeviceGetUUID, handle_);
  gpu.pci_address = CanonicalPciAddress(pci.busId);
  if (!gpu.pci_address.empty()) path_ = PciPath(root_ + "/sys/bus/pci/devices/" + gpu.pci_address);
  sees_xids_ = nvml_->events != nullptr &&
               nvml_->DeviceRegisterEvents(handle_, nvmlEventTypeXidCriticalError, nvml_->events) ==
                   NVML_SUCCESS;
  return NVML_SUCCESS;
}

void NvmlGpu::ReadConstants(NvmlQuery& query) {
  const Nvml& nvml = *nvml_;
  query.Add(Metric::kMaxSmClockMhz, kClocks, "the clocks", nvml.DeviceGetMaxClockInfo,
            NVML_CLOCK_SM);
  query.Add(Metric::kDefaultPowerLimitMw, kClocks, "the power",
            nvml.DeviceGetPowerManagementDefaultLimit);
  query.Add(Metric::kMaxPcieGeneration, kLinks, "the PCIe link",
            nvml.DeviceGetMaxPcieLinkGeneration);
  query.Add(Metric::kMaxPcieWidth, kLinks, "the PCIe link", nvml.DeviceGetMaxPcieLinkWidth);
  SampleBuilder out(query.sample());
  out.Add(0, Property::kModel, AskText(nvml.DeviceGetName, handle_));
  out.Add(0, Property::kSerial, AskText(nvml.DeviceGetSerial, handle_));
  out.Add(0, Property::kVbiosVersion, AskText(nvml.DeviceGetVbiosVersion, handle_));
  // A sandbox may have no PCI devices in its sysfs.
  out.Add(0, Property::kNearCpus,
          path_.near_cpus().empty() ? AskNearCpus(nvml, handle_) : path_.near_cpus());
  unsigned mig_mode = NVML_DEVICE_MIG_DISABLE;
  unsigned next_mig_mode = 0;
  is_partitioned_ = nvml.DeviceGetMigMode(handle_, &mig_mode, &next_mig_mode) == NVML_SUCCESS &&
                    mig_mode == NVML_DEVICE_MIG_ENABLE;
  out.Add(0, Metric::kNumaNode, path_.numa_node());
  has_constants_ = query.sample().unreadable.empty();
  if (has_constants_) constants_ = query.sample();
}

// NVML knows the GPU's own link, which slows down whenever the GPU is idle. sysfs knows the others.
void NvmlGpu::ReadPcie(NvmlQuery& query, bool with_bridges) {
  if (with_bridges) bridges_ = path_.NarrowestAboveOwnLink();
  query.Add(Metric::kPcieGeneration, kLinks, "the PCIe link",
            nvml_->DeviceGetCurrPcieLinkGeneration);
  query.Add(Metric::kPcieWidth, kLinks, "the PCIe link", nvml_->DeviceGetCurrPcieLinkWidth);
  for (Reading& reading : query.sample().readings) {
    for (const auto& [metric, limit] : bridges_.Readings()) {
      if (reading.metric == metric && limit) reading.value = std::min(reading.value, *limit);
    }
  }
}

GpuAnswer NvmlGpu::Read(const Round& round, bool lists_processes) {
  const nvmlReturn_t identified = handle_ != nullptr ? NVML_SUCCESS : Identify();
  GpuAnswer answer{.sample = constants_, .handle = handle_, .sees_xids = sees_xids_};
  NvmlQuery query(*nvml_, handle_, answer.sample);
  if (handle_ == nullptr) {
    for (const CheckName check : {kClocks, kLinks, kHealth}) {
      query.Succeeded(IsLacking(identified) ? NVML_ERROR_UNKNOWN : identified, check, "the GPU");
    }
  } else {
    const bool slow = slow_.IsDue(round);
    if (!has_constants_) ReadConstants(query);
    ReadClocks(query);
    ReadPcie(query, slow);
    if (slow) {
      query.Add(Metric::kMemoryClockMhz, kClocks, "the clocks", nvml_->DeviceGetClockInfo,
                NVML_CLOCK_MEM);
      query.AddFields(fields_, "the GPU's counters");
      ReadCountersWithNoField(query);
      ReadFabric(query);
    }
    if (slow || lists_processes) answer.processes = ListProcesses(query);
    if (!is_partitioned_ && costly_.IsDue(round)) links_.Read(query);
  }
  answer.is_lost = query.is_lost();
  return answer;
}

}  // namespace laggard::sensors
