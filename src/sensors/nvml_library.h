#pragma once

#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

namespace laggard::sensors {

// The newest entry point for a reading comes before those that older drivers have in its place.
#define LAGGARD_NVML_FUNCTIONS(X)          \
  X(Init_v2)                               \
  X(Shutdown)                              \
  X(ErrorString)                           \
  X(SystemGetDriverVersion)                \
  X(EventSetCreate)                        \
  X(EventSetFree)                          \
  X(EventSetWait_v2)                       \
  X(EventSetWait)                          \
  X(DeviceRegisterEvents)                  \
  X(DeviceGetCount_v2)                     \
  X(DeviceGetHandleByIndex_v2)             \
  X(DeviceGetUUID)                         \
  X(DeviceGetName)                         \
  X(DeviceGetSerial)                       \
  X(DeviceGetVbiosVersion)                 \
  X(DeviceGetPciInfo_v3)                   \
  X(DeviceGetFieldValues)                  \
  X(DeviceGetClockInfo)                    \
  X(DeviceGetMaxClockInfo)                 \
  X(DeviceGetCurrentClocksEventReasons)    \
  X(DeviceGetCurrentClocksThrottleReasons) \
  X(DeviceGetUtilizationRates)             \
  X(DeviceGetTemperatureV)                 \
  X(DeviceGetTemperature)                  \
  X(DeviceGetPowerUsage)                   \
  X(DeviceGetEnforcedPowerLimit)           \
  X(DeviceGetPowerManagementLimit)         \
  X(DeviceGetPowerManagementDefaultLimit)  \
  X(DeviceGetTotalEccErrors)               \
  X(DeviceGetRemappedRows)                 \
  X(DeviceGetRetiredPagesPendingStatus)    \
  X(DeviceGetPcieReplayCounter)            \
  X(DeviceGetCpuAffinity)                  \
  X(DeviceGetMigMode)                      \
  X(DeviceGetGpuFabricInfoV)               \
  X(DeviceGetGpuFabricInfo)                \
  X(DeviceGetCurrPcieLinkGeneration)       \
  X(DeviceGetCurrPcieLinkWidth)            \
  X(DeviceGetMaxPcieLinkGeneration)        \
  X(DeviceGetMaxPcieLinkWidth)             \
  X(DeviceGetNvLinkState)                  \
  X(DeviceGetNvLinkErrorCounter)           \
  X(DeviceGetP2PStatus)                    \
  X(DeviceGetComputeRunningProcesses_v3)   \
  X(DeviceGetComputeRunningProcesses_v2)   \
  X(DeviceGetComputeRunningProcesses)

// One that the library lacks gives NVML_ERROR_FUNCTION_NOT_FOUND.
template <typename Function>
struct NvmlFunction {
  Function* address = nullptr;

  template <typename... Arguments>
  nvmlReturn_t operator()(Arguments... arguments) const {
    return address != nullptr ? address(arguments...) : NVML_ERROR_FUNCTION_NOT_FOUND;
  }
};

// NVML, loaded and started. It is never unloaded, since a thread may be stuck in it.
struct Nvml {
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define LAGGARD_DECLARE(name) NvmlFunction<decltype(nvml##name)> name;
  LAGGARD_NVML_FUNCTIONS(LAGGARD_DECLARE)
#undef LAGGARD_DECLARE
#pragma GCC diagnostic pop

  std::string failure;  // why it cannot be used; empty if it can
  std::string driver_version;
  unsigned gpu_count = 0;
  nvmlEventSet_t events = nullptr;
  // The fields that time software thermal, hardware thermal and power brake slowdowns, if any.
  std::optional<std::array<unsigned, 3>> slowdown_timers;

  // For people: "NVML denied the clocks".
  std::string Describe(nvmlReturn_t error, const std::string& what) const;
};

// May block for as long as a sick GPU likes.
std::shared_ptr<const Nvml> StartNvml(const std::string& library);

// True if the GPU or the driver has no such reading, which is no failure.
bool IsLacking(nvmlReturn_t result);
// The same for a field or a link, whose number the driver may not know.
bool IsUnknown(nvmlReturn_t result);

std::optional<int64_t> ValueOf(const nvmlFieldValue_t& field);

}  // namespace laggard::sensors
