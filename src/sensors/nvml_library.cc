#include "sensors/nvml_library.h"

#include <dlfcn.h>

#include <charconv>
#include <utility>

namespace laggard::sensors {
namespace {

// Driver 575 brought these timers as fields 251 to 253. Before it, and again from 580.82, those
// numbers are settings of power smoothing.
std::optional<std::array<unsigned, 3>> SlowdownTimers(const std::string& driver_version) {
  std::pair<int, int> version;
  const char* const end = driver_version.data() + driver_version.size();
  const char* const dot = std::from_chars(driver_version.data(), end, version.first).ptr;
  if (dot != end) std::from_chars(dot + 1, end, version.second);
  if (version < std::pair(575, 0)) return std::nullopt;
  if (version < std::pair(580, 82)) return {{251, 252, 253}};
  return {{NVML_FI_DEV_CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN,
           NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN,
           NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_POWER_BRAKE_SLOWDOWN}};
}

// Keeps what was found under another name.
template <typename Function>
void Find(void* library, const char* name, NvmlFunction<Function>& function) {
  if (function.address == nullptr)
    function.address = reinterpret_cast<Function*>(dlsym(library, name));
}

std::string Start(Nvml& nvml) {
  if (const nvmlReturn_t result = nvml.Init_v2(); result != NVML_SUCCESS) {
    return nvml.Describe(result, "its start");
  }
  const nvmlReturn_t counted = nvml.DeviceGetCount_v2(&nvml.gpu_count);
  if (counted != NVML_SUCCESS || nvml.gpu_count == 0) {
    nvml.Shutdown();
    return counted == NVML_SUCCESS ? "NVML shows no GPU" : nvml.Describe(counted, "the GPUs");
  }
  std::array<char, NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE + 1> version{};
  nvml.SystemGetDriverVersion(version.data(), NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE);
  nvml.driver_version = version.data();
  nvml.slowdown_timers = SlowdownTimers(nvml.driver_version);
  if (nvml.EventSetCreate(&nvml.events) != NVML_SUCCESS) nvml.events = nullptr;
  return "";
}

}  // namespace

std::string Nvml::Describe(nvmlReturn_t error, const std::string& what) const {
  switch (error) {
    case NVML_ERROR_NO_PERMISSION:
      return "NVML denied " + what;
    case NVML_ERROR_TIMEOUT:
      return "NVML timed out";
    case NVML_ERROR_GPU_IS_LOST:
      return "the GPU has fallen off the bus";
    case NVML_ERROR_DRIVER_NOT_LOADED:
      return "NVIDIA's driver is not loaded";
    case NVML_ERROR_LIB_RM_VERSION_MISMATCH:
      return "NVML and NVIDIA's driver differ in version";
    default:
      const char* text = ErrorString.address != nullptr ? ErrorString.address(error) : nullptr;
      return "NVML failed on " + what + ": " +
             (text != nullptr ? text : "error " + std::to_string(error));
  }
}

std::shared_ptr<const Nvml> StartNvml(const std::string& library) {
  auto nvml = std::make_shared<Nvml>();
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    const std::string error = dlerror();
    const bool absent = error.starts_with(library) && error.ends_with("No such file or directory");
    nvml->failure = absent ? "there is no " + library : "NVML cannot be loaded: " + error;
    return nvml;
  }
#define LAGGARD_FIND(name) Find(handle, "nvml" #name, nvml->name);
  LAGGARD_NVML_FUNCTIONS(LAGGARD_FIND)
#undef LAGGARD_FIND
  // The first versions of these take the same arguments.
  Find(handle, "nvmlInit", nvml->Init_v2);
  Find(handle, "nvmlDeviceGetCount", nvml->DeviceGetCount_v2);
  Find(handle, "nvmlDeviceGetHandleByIndex", nvml->DeviceGetHandleByIndex_v2);
  nvml->failure = nvml->Init_v2.address == nullptr ? library + " is not NVML" : Start(*nvml);
  return nvml;
}

bool IsLacking(nvmlReturn_t result) {
  return result == NVML_ERROR_NOT_SUPPORTED || result == NVML_ERROR_FUNCTION_NOT_FOUND ||
         result == NVML_ERROR_DEPRECATED || result == NVML_ERROR_VGPU_ECC_NOT_SUPPORTED ||
         result == NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
}

bool IsUnknown(nvmlReturn_t result) {
  return IsLacking(result) || result == NVML_ERROR_INVALID_ARGUMENT;
}

std::optional<int64_t> ValueOf(const nvmlFieldValue_t& field) {
  if (field.nvmlReturn != NVML_SUCCESS) return std::nullopt;
  switch (field.valueType) {
    case NVML_VALUE_TYPE_DOUBLE:
      return static_cast<int64_t>(field.value.dVal);
    case NVML_VALUE_TYPE_UNSIGNED_INT:
      return field.value.uiVal;
    case NVML_VALUE_TYPE_UNSIGNED_LONG:
    case NVML_VALUE_TYPE_UNSIGNED_LONG_LONG:
      // All ones means that there is no value.
      return field.value.sllVal >= 0 ? std::optional<int64_t>(field.value.sllVal) : std::nullopt;
    case NVML_VALUE_TYPE_SIGNED_LONG_LONG:
      return field.value.sllVal;
    case NVML_VALUE_TYPE_SIGNED_INT:
      return field.value.siVal;
    case NVML_VALUE_TYPE_UNSIGNED_SHORT:
      return field.value.usVal;
    default:
      return std::nullopt;
  }
}

}  // namespace laggard::sensors
