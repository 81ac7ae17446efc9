#pragma once

#include <filesystem>
#include <string>

#include "launch/job_process.h"

namespace laggard {

// Adds the variable that makes CUDA's driver load the profiler that lies beside `plugin`. Returns
// why it cannot, or nothing.
std::string InjectCudaProfiler(const std::filesystem::path& plugin, Variables& variables);

}  // namespace laggard
