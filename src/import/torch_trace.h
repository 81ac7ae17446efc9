#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "model/block.h"
#include "model/profile.h"

namespace laggard {

// True if a file that begins with `head` (decompressed) is a trace in Chrome's format, as
// PyTorch's profiler writes it.
bool IsTorchTrace(std::string_view head);

// One source per rank. Give all traces in one call: it sorts them into jobs, and the ranks of a
// job are compared to find their communicators. A file that cannot be used is added to `problems`,
// and the others are still read. Each rank's CPU and CUDA profiles are added to `profiles`, at no
// cost until they are read.
std::vector<std::unique_ptr<BlockSource>> OpenTorchTraces(
    const std::vector<std::string>& paths, std::vector<InputError>& problems,
    std::vector<std::unique_ptr<ProfileSource>>* profiles = nullptr);

}  // namespace laggard
