#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "model/block.h"

namespace laggard {

// True if a file that begins with `head` (a few KiB, decompressed) is a PyTorch Flight Recorder
// dump, as a pickle or as JSON.
bool IsFlightRecorderDump(std::string_view head);

// One source per rank. Give all dumps in one call: those in one folder are one job, and a dump
// alone may not say who is in its groups. A file that cannot be used is added to `problems`, and
// the others are still read.
std::vector<std::unique_ptr<BlockSource>> OpenFlightRecorderDumps(
    const std::vector<std::string>& paths, std::vector<InputError>& problems);

}  // namespace laggard
