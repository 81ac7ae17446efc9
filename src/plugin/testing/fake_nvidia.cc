// The few functions of libcuda, NVML and NCCL that the plugin calls. CUDA's device N has the PCI
// address 0001:(4a + N):02.0, and is GPU 5 + N to NVML, as under CUDA_VISIBLE_DEVICES=5,6.

#include <cstdlib>

namespace {

constexpr int kFirstBus = 0x4a;
constexpr int kFirstNvmlIndex = 5;
constexpr int kInvalidValue = 1;

int current_device = 0;
unsigned found_nvml_index = 0;

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int cudaSetDevice(int device) {
  current_device = device;
  return 0;
}

int cuCtxGetDevice(int* device) {
  *device = current_device;
  return 0;
}

int cuDeviceGetUuid_v2(unsigned char* uuid, int device) {
  for (int i = 0; i < 16; ++i) uuid[i] = 0x11 * i;
  uuid[0] = device;
  return 0;
}

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  enum { kPciBus = 33, kPciDevice = 34, kPciDomain = 50 };
  if (attribute != kPciBus && attribute != kPciDevice && attribute != kPciDomain) {
    return kInvalidValue;
  }
  *value = attribute == kPciBus ? kFirstBus + device : attribute == kPciDevice ? 2 : 1;
  return 0;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char* address, void** device) {
  found_nvml_index =
      std::strtoul(address + sizeof "0001", nullptr, 16) - kFirstBus + kFirstNvmlIndex;
  *device = &found_nvml_index;
  return 0;
}

int nvmlDeviceGetIndex(void* device, unsigned* index) {
  *index = *static_cast<unsigned*>(device);
  return 0;
}

int ncclGetVersion(int* version) {
  *version = 23007;
  return 0;
}
}
#pragma GCC visibility pop
