#include "plugin/nccl/gpu.h"

#include <dlfcn.h>

#include <array>
#include <cstdio>

namespace laggard::plugin {
namespace {

class LoadedLibrary {
 public:
  explicit LoadedLibrary(const char* name) : handle_(dlopen(name, RTLD_LAZY | RTLD_NOLOAD)) {}
  ~LoadedLibrary() {
    if (handle_ != nullptr) dlclose(handle_);
    dlerror();  // leaves the job no error of ours
  }
  LoadedLibrary(const LoadedLibrary&) = delete;
  LoadedLibrary& operator=(const LoadedLibrary&) = delete;

  // True if the function is there and returns 0.
  template <typename... Arguments>
  bool Call(const char* name, Arguments... arguments) const {
    void* function = handle_ != nullptr ? dlsym(handle_, name) : nullptr;
    return function != nullptr &&
           reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) == 0;
  }

 private:
  void* handle_;
};

std::string Uuid(const LoadedLibrary& cuda, int device) {
  std::array<unsigned char, 16> bytes{};
  if (!cuda.Call("cuDeviceGetUuid_v2", bytes.data(), device) &&
      !cuda.Call("cuDeviceGetUuid", bytes.data(), device)) {
    return {};
  }
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text = "GPU";
  for (size_t i = 0; i < bytes.size(); ++i) {
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    text += {kDigits[bytes[i] / 16], kDigits[bytes[i] % 16]};
  }
  return text;
}

std::string PciAddress(const LoadedLibrary& cuda, int device) {
  constexpr std::array kDomainBusAndSlotAttributes = {50, 33, 34};
  std::array<int, 3> parts{};
  for (size_t i = 0; i < parts.size(); ++i) {
    if (!cuda.Call("cuDeviceGetAttribute", &parts[i], kDomainBusAndSlotAttributes[i], device)) {
      return {};
    }
  }
  std::array<char, 32> text{};
  std::snprintf(text.data(), text.size(), "%04x:%02x:%02x.0", parts[0], parts[1], parts[2]);
  return text.data();
}

// CUDA's own number depends on CUDA_VISIBLE_DEVICES. NCCL has initialised NVML by now.
std::optional<int32_t> NvmlIndex(const std::string& pci_address) {
  const LoadedLibrary nvml("libnvidia-ml.so.1");
  void* device = nullptr;
  unsigned index = 0;
  if (!pci_address.empty() &&
      (nvml.Call("nvmlDeviceGetHandleByPciBusId_v2", pci_address.c_str(), &device) ||
       nvml.Call("nvmlDeviceGetHandleByPciBusId", pci_address.c_str(), &device)) &&
      nvml.Call("nvmlDeviceGetIndex", device, &index)) {
    return static_cast<int32_t>(index);
  }
  return std::nullopt;
}

}  // namespace

std::optional<CurrentGpu> FindCurrentGpu() {
  const LoadedLibrary cuda("libcuda.so.1");
  int device = 0;
  if (!cuda.Call("cuCtxGetDevice", &device)) return std::nullopt;
  Gpu gpu{.uuid = Uuid(cuda, device), .pci_address = PciAddress(cuda, device)};
  gpu.index = NvmlIndex(gpu.pci_address);
  return CurrentGpu{device, std::move(gpu)};
}

std::string FindNcclVersion(const void* address_in_nccl) {
  Dl_info caller{};
  const bool caller_known = address_in_nccl != nullptr && dladdr(address_in_nccl, &caller) != 0;
  int code = 0;
  // A null name is the main program and the libraries that it links.
  if (!(caller_known && LoadedLibrary(caller.dli_fname).Call("ncclGetVersion", &code)) &&
      !LoadedLibrary("libnccl.so.2").Call("ncclGetVersion", &code) &&
      !LoadedLibrary(nullptr).Call("ncclGetVersion", &code)) {
    return {};
  }
  return std::to_string(code / 10000) + "." + std::to_string(code / 100 % 100) + "." +
         std::to_string(code % 100);
}

}  // namespace laggard::plugin
