#pragma once

// What the NVIDIA libraries in this process can say. A library that the process has not loaded is
// never loaded, and none is initialised.

#include <optional>
#include <string>

#include "model/process.h"

namespace laggard::plugin {

struct CurrentGpu {
  int ordinal = 0;  // CUDA's number for it in this process
  Gpu gpu;
};

// The GPU of the calling thread's CUDA context.
std::optional<CurrentGpu> FindCurrentGpu();

// "2.30.7", or empty. `address_in_nccl` leads to the library that is calling, and may be null.
std::string FindNcclVersion(const void* address_in_nccl);

}  // namespace laggard::plugin
