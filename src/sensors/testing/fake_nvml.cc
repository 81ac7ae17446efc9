// A stand-in for libnvidia-ml. Its GPUs are those of the FakeNvmlState file in its own folder, so
// each copy of the library is a node. Entry points and fields follow the driver's version.

#define NVML_NO_UNVERSIONED_FUNC_DEFS
#pragma GCC visibility push(default)
#include <nvml.h>
#pragma GCC visibility pop

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>

#include <atomic>
#include <cstdio>
#include <cstring>
#include <optional>
#include <string>

#include "base/file_descriptor.h"
#include "sensors/testing/fake_gpu_state.h"

using laggard::test::FakeGpuState;
using laggard::test::FakeNvlink;
using laggard::test::FakeNvmlState;

struct nvmlEventSet_st {  // NOLINT(readability-identifier-naming): NVML's name
  uint64_t next_xid = 0;
  std::atomic<unsigned> registered_gpus = 0;
};

namespace {

FakeNvmlState* node = nullptr;
std::atomic<int> start_count = 0;

void CountCall() { ++std::atomic_ref(node->call_count); }

bool DriverIsBefore(int major, int minor = 0) {
  char* dot = nullptr;
  const long own_major = std::strtol(node->driver_version.data(), &dot, 10);
  return own_major != major ? own_major < major : std::strtol(dot + 1, nullptr, 10) < minor;
}

FakeNvmlState::Gpu& GpuOf(nvmlDevice_t device) {
  return *reinterpret_cast<FakeNvmlState::Gpu*>(device);
}
nvmlDevice_t HandleOf(unsigned index) { return reinterpret_cast<nvmlDevice_t>(&node->gpus[index]); }

// What every call on a GPU does first.
nvmlReturn_t Enter(nvmlDevice_t device, int since_driver = 0) {
  if (start_count == 0) return NVML_ERROR_UNINITIALIZED;
  if (DriverIsBefore(since_driver)) return NVML_ERROR_FUNCTION_NOT_FOUND;
  CountCall();
  while (std::atomic_ref(GpuOf(device).state.stuck)) usleep(2000);
  return static_cast<nvmlReturn_t>(GpuOf(device).state.error);
}

// For a counter that is also a field: what denies the field denies the call.
nvmlReturn_t EnterForCounter(nvmlDevice_t device) {
  const auto denial = static_cast<nvmlReturn_t>(GpuOf(device).state.field_error);
  const nvmlReturn_t result = Enter(device);
  return result != NVML_SUCCESS || denial == NVML_ERROR_NOT_SUPPORTED ? result : denial;
}

template <typename Out, typename Value>
nvmlReturn_t Give(nvmlDevice_t device, Out* out, Value FakeGpuState::* member, int scale = 1,
                  int since_driver = 0) {
  const nvmlReturn_t result = Enter(device, since_driver);
  if (result == NVML_SUCCESS) *out = GpuOf(device).state.*member * scale;
  return result;
}

nvmlReturn_t GiveText(nvmlReturn_t entered, const char* text, char* out, unsigned size) {
  if (entered != NVML_SUCCESS) return entered;
  if (std::strlen(text) >= size) return NVML_ERROR_INSUFFICIENT_SIZE;
  std::snprintf(out, size, "%s", text);
  return NVML_SUCCESS;
}

std::optional<int64_t> LinkField(const FakeGpuState& gpu, unsigned id, unsigned number) {
  if (number >= static_cast<unsigned>(gpu.nvlink_count) || DriverIsBefore(525)) return std::nullopt;
  const FakeNvlink& link = gpu.nvlinks[number];
  const auto from = [&](bool has, int64_t value) {
    return has ? std::optional(value) : std::nullopt;
  };
  const bool is_5 = gpu.nvlink_version >= 5;
  switch (id) {
    case NVML_FI_DEV_NVLINK_GET_STATE:
      return link.up ? NVML_NVLINK_STATE_ACTIVE : NVML_NVLINK_STATE_INACTIVE;
    case NVML_FI_DEV_NVLINK_GET_SPEED:
      return from(link.up, link.megabytes_per_s);
    case NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY:
      return from(!is_5, link.replays.value());
    case NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY:
      return from(!is_5, link.recoveries.value());
    case NVML_FI_DEV_NVLINK_ERROR_DL_CRC:
      return from(!is_5, link.errors.value());
    case NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX:
    case NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX:
      return from(!is_5, link.bytes.value() / 1024);
    case NVML_FI_DEV_NVLINK_COUNT_XMIT_BYTES:
    case NVML_FI_DEV_NVLINK_COUNT_RCV_BYTES:
      return from(is_5, link.bytes.value());
    case NVML_FI_DEV_NVLINK_COUNT_RCV_ERRORS:
      return from(is_5, link.errors.value());
    case NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS:
      return from(is_5, link.recoveries.value());
    case NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_FAILED_EVENTS:
    case NVML_FI_DEV_NVLINK_COUNT_LOCAL_LINK_INTEGRITY_ERRORS:
    case NVML_FI_DEV_NVLINK_COUNT_SYMBOL_ERRORS:
    case NVML_FI_DEV_NVLINK_COUNT_XMIT_DISCARDS:
      return from(is_5, 0);
    default:
      return std::nullopt;
  }
}

std::optional<int64_t> Field(const FakeGpuState& gpu, unsigned id, unsigned scope) {
  const auto ns = [](const laggard::test::Counter& s) {
    return static_cast<int64_t>(s.total * 1e9);
  };
  if (id >= 251 && id <= 273) {
    if (DriverIsBefore(570)) return std::nullopt;
    const unsigned first = DriverIsBefore(575) ? 0 : DriverIsBefore(580, 82) ? 251 : 269;
    if (id == first) return ns(gpu.software_thermal_s);
    if (id == first + 1) return ns(gpu.hardware_thermal_s);
    if (id == first + 2) return ns(gpu.power_brake_s);
    return 1;  // a setting of power smoothing
  }
  switch (id) {
    case NVML_FI_DEV_MEMORY_TEMP:
      return gpu.memory_temperature_c;
    case NVML_FI_DEV_PERF_POLICY_POWER:
      return ns(gpu.power_cap_s);
    case NVML_FI_DEV_PERF_POLICY_THERMAL:
      return ns(gpu.software_thermal_s);
    case NVML_FI_DEV_PCIE_REPLAY_COUNTER:
      return gpu.pcie_replays.value();
    case NVML_FI_DEV_ECC_SBE_VOL_TOTAL:
      return gpu.corrected_errors.value();
    case NVML_FI_DEV_ECC_DBE_VOL_TOTAL:
      return gpu.uncorrected_errors.value();
    case NVML_FI_DEV_REMAPPED_PENDING:
      return gpu.remap_pending;
    case NVML_FI_DEV_REMAPPED_FAILURE:
      return gpu.remap_failed;
    case NVML_FI_DEV_REMAPPED_COR:
      return 0;
    case NVML_FI_DEV_REMAPPED_UNC:
      return gpu.remapped_rows;
    case NVML_FI_DEV_GET_GPU_RECOVERY_ACTION:
      return DriverIsBefore(570) ? std::nullopt : std::optional(gpu.recovery_action);
    case NVML_FI_DEV_NVLINK_LINK_COUNT:
      return gpu.nvlink_count;
    default:
      return LinkField(gpu, id, scope);
  }
}

template <typename Info>
nvmlReturn_t GiveProcesses(nvmlDevice_t device, unsigned* count, Info* infos, int since_driver) {
  if (const nvmlReturn_t result = Enter(device, since_driver)) return result;
  const FakeNvmlState::Gpu& gpu = GpuOf(device);
  const unsigned room = *count;
  *count = gpu.process_count;
  if (room < *count) return NVML_ERROR_INSUFFICIENT_SIZE;
  for (unsigned i = 0; i < *count; ++i)
    infos[i] = {gpu.processes[i].pid, gpu.processes[i].memory_bytes};
  return NVML_SUCCESS;
}

template <typename Info>
nvmlReturn_t GiveFabric(nvmlDevice_t device, Info* info, int since_driver) {
  if (const nvmlReturn_t result = Enter(device, since_driver)) return result;
  const FakeGpuState& gpu = GpuOf(device).state;
  info->status = NVML_SUCCESS;
  info->state = gpu.nvlink_count == 0 ? NVML_GPU_FABRIC_STATE_NOT_SUPPORTED
                : gpu.fabric_failed   ? NVML_GPU_FABRIC_STATE_IN_PROGRESS
                                      : NVML_GPU_FABRIC_STATE_COMPLETED;
  return NVML_SUCCESS;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

nvmlReturn_t nvmlInit_v2() {
  if (node == nullptr) {
    Dl_info self{};
    dladdr(&start_count, &self);
    std::string path = self.dli_fname;
    path.replace(path.rfind('/') + 1, std::string::npos, FakeNvmlState::kFileName);
    const laggard::FileDescriptor file(open(path.c_str(), O_RDWR | O_CLOEXEC));
    void* memory =
        mmap(nullptr, sizeof *node, PROT_READ | PROT_WRITE, MAP_SHARED, file.number(), 0);
    if (memory == MAP_FAILED) return NVML_ERROR_DRIVER_NOT_LOADED;
    node = static_cast<FakeNvmlState*>(memory);
  }
  if (node->start_error == 0) ++start_count;
  return static_cast<nvmlReturn_t>(node->start_error);
}

nvmlReturn_t nvmlShutdown() {
  --start_count;
  return NVML_SUCCESS;
}

const char* nvmlErrorString(nvmlReturn_t /*result*/) { return "Unknown Error"; }

nvmlReturn_t nvmlSystemGetDriverVersion(char* version, unsigned size) {
  return GiveText(NVML_SUCCESS, node->driver_version.data(), version, size);
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* count) {
  *count = node->gpu_count;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* device) {
  if (index >= node->gpu_count) return NVML_ERROR_INVALID_ARGUMENT;
  const nvmlReturn_t result = Enter(HandleOf(index));
  if (result == NVML_SUCCESS) *device = HandleOf(index);
  return result;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* text, unsigned size) {
  return GiveText(Enter(device), GpuOf(device).uuid.data(), text, size);
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char* text, unsigned size) {
  return GiveText(Enter(device), GpuOf(device).model.data(), text, size);
}

nvmlReturn_t nvmlDeviceGetVbiosVersion(nvmlDevice_t device, char* text, unsigned size) {
  return GiveText(Enter(device), GpuOf(device).vbios_version.data(), text, size);
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t* pci) {
  const std::string address = std::string("0000") + GpuOf(device).pci_address.data();
  return GiveText(Enter(device), address.c_str(), pci->busId, sizeof pci->busId);
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned* mhz) {
  return Give(
      device, mhz,
      type == NVML_CLOCK_MEM ? &FakeGpuState::memory_clock_mhz : &FakeGpuState::sm_clock_mhz);
}

nvmlReturn_t nvmlDeviceGetMaxClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned* mhz) {
  if (type != NVML_CLOCK_SM) return NVML_ERROR_NOT_SUPPORTED;
  return Give(device, mhz, &FakeGpuState::max_sm_clock_mhz);
}

nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t device, unsigned long long* mask) {
  return Give(device, mask, &FakeGpuState::clock_reasons, 1, 535);
}

nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t device,
                                                       unsigned long long* mask) {
  if (!DriverIsBefore(580)) return NVML_ERROR_DEPRECATED;
  return Give(device, mask, &FakeGpuState::clock_reasons);
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t* use) {
  return Give(device, &use->gpu, &FakeGpuState::utilisation_percent);
}

nvmlReturn_t nvmlDeviceGetTemperatureV(nvmlDevice_t device, nvmlTemperature_t* heat) {
  if (heat->version != nvmlTemperature_v1) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  return Give(device, &heat->temperature, &FakeGpuState::temperature_c, 1, 570);
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t /*sensor*/,
                                      unsigned* degrees) {
  if (!DriverIsBefore(580)) return NVML_ERROR_DEPRECATED;
  return Give(device, degrees, &FakeGpuState::temperature_c);
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned* mw) {
  return Give(device, mw, &FakeGpuState::power_w, 1000);
}

nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t device, unsigned* mw) {
  return Give(device, mw, &FakeGpuState::power_limit_w, 1000);
}

nvmlReturn_t nvmlDeviceGetPowerManagementDefaultLimit(nvmlDevice_t device, unsigned* mw) {
  return Give(device, mw, &FakeGpuState::default_power_limit_w, 1000);
}

nvmlReturn_t nvmlDeviceGetCurrPcieLinkGeneration(nvmlDevice_t device, unsigned* generation) {
  return Give(device, generation, &FakeGpuState::pcie_generation);
}

nvmlReturn_t nvmlDeviceGetCurrPcieLinkWidth(nvmlDevice_t device, unsigned* width) {
  return Give(device, width, &FakeGpuState::pcie_width);
}

nvmlReturn_t nvmlDeviceGetMaxPcieLinkGeneration(nvmlDevice_t device, unsigned* generation) {
  return Give(device, generation, &FakeGpuState::max_pcie_generation);
}

nvmlReturn_t nvmlDeviceGetMaxPcieLinkWidth(nvmlDevice_t device, unsigned* width) {
  return Give(device, width, &FakeGpuState::max_pcie_width);
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t type,
                                         nvmlEccCounterType_t /*since*/,
                                         unsigned long long* count) {
  const FakeGpuState& gpu = GpuOf(device).state;
  *count =
      (type == NVML_MEMORY_ERROR_TYPE_CORRECTED ? gpu.corrected_errors : gpu.uncorrected_errors)
          .value();
  return EnterForCounter(device);
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t device, unsigned* corrected,
                                       unsigned* uncorrected, unsigned* pending, unsigned* failed) {
  const FakeGpuState& gpu = GpuOf(device).state;
  *corrected = 0;
  *uncorrected = gpu.remapped_rows;
  *pending = gpu.remap_pending;
  *failed = gpu.remap_failed;
  return EnterForCounter(device);
}

nvmlReturn_t nvmlDeviceGetCpuAffinity(nvmlDevice_t device, unsigned /*size*/, unsigned long* mask) {
  return Give(device, mask, &FakeGpuState::near_cpus);
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned* mode, unsigned* next_mode) {
  *next_mode = GpuOf(device).state.mig;
  return Give(device, mode, &FakeGpuState::mig);
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t device, nvmlGpuFabricInfoV_t* info) {
  if (info->version != nvmlGpuFabricInfo_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  return GiveFabric(device, info, 550);
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfo(nvmlDevice_t device, nvmlGpuFabricInfo_t* info) {
  return GiveFabric(device, info, 525);
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t* fields) {
  if (const nvmlReturn_t result = Enter(device)) return result;
  std::atomic_ref(node->field_count) += count;
  const FakeGpuState& gpu = GpuOf(device).state;
  for (nvmlFieldValue_t* field = fields; field != fields + count; ++field) {
    const std::optional<int64_t> value = Field(gpu, field->fieldId, field->scopeId);
    field->nvmlReturn =
        value ? static_cast<nvmlReturn_t>(gpu.field_error) : NVML_ERROR_NOT_SUPPORTED;
    field->value.ullVal = 0xbad0'0000'0bad;  // what is not written must not be read
    if (field->nvmlReturn != NVML_SUCCESS) continue;
    if (*value <= UINT32_MAX) {
      field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
      field->value.uiVal = *value;
    } else {
      field->valueType = NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
      field->value.ullVal = *value;
    }
  }
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link,
                                      nvmlEnableState_t* state) {
  if (const nvmlReturn_t result = Enter(device)) return result;
  const FakeGpuState& gpu = GpuOf(device).state;
  if (gpu.nvlink_count == 0) return NVML_ERROR_NOT_SUPPORTED;
  if (link >= static_cast<unsigned>(gpu.nvlink_count)) return NVML_ERROR_INVALID_ARGUMENT;
  *state = gpu.nvlinks[link].up ? NVML_FEATURE_ENABLED : NVML_FEATURE_DISABLED;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNvLinkErrorCounter(nvmlDevice_t device, unsigned number,
                                             nvmlNvLinkErrorCounter_t counter,
                                             unsigned long long* count) {
  if (const nvmlReturn_t result = Enter(device)) return result;
  if (GpuOf(device).state.nvlink_version >= 5) return NVML_ERROR_NOT_SUPPORTED;
  const FakeNvlink& link = GpuOf(device).state.nvlinks.at(number);
  *count = counter == NVML_NVLINK_ERROR_DL_REPLAY     ? link.replays.value()
           : counter == NVML_NVLINK_ERROR_DL_RECOVERY ? link.recoveries.value()
                                                      : link.errors.value();
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetP2PStatus(nvmlDevice_t one, nvmlDevice_t other,
                                    nvmlGpuP2PCapsIndex_t /*kind*/, nvmlGpuP2PStatus_t* status) {
  *status = NVML_P2P_STATUS_OK;
  for (nvmlDevice_t device : {one, other}) {
    if (const nvmlReturn_t result = Enter(device)) return result;
    if (GpuOf(device).state.nvlink_count == 0) *status = NVML_P2P_STATUS_NOT_SUPPORTED;
  }
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned* count,
                                                     nvmlProcessInfo_t* infos) {
  return GiveProcesses(device, count, infos, 510);
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t device, unsigned* count,
                                                  nvmlProcessInfo_v1_t* infos) {
  return GiveProcesses(device, count, infos, 0);
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t* set) {
  *set = new nvmlEventSet_st{.next_xid = node->xid_count};
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set) {
  delete set;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types,
                                      nvmlEventSet_t set) {
  if (const nvmlReturn_t result = Enter(device)) return result;
  if ((types & nvmlEventTypeXidCriticalError) != 0) {
    set->registered_gpus |= 1U << (&GpuOf(device) - node->gpus.data());
  }
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t* event, unsigned limit_ms) {
  CountCall();
  while (set->next_xid < std::atomic_ref(node->xid_count)) {
    const FakeNvmlState::Xid xid = node->xids[set->next_xid++ % node->xids.size()];
    if ((set->registered_gpus >> xid.gpu & 1) == 0) continue;
    *event = {HandleOf(xid.gpu), nvmlEventTypeXidCriticalError, xid.code};
    return NVML_SUCCESS;
  }
  if (limit_ms > 0) usleep(limit_ms * 1000);
  return NVML_ERROR_TIMEOUT;
}

// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
