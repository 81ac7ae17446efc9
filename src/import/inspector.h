#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "model/block.h"

namespace laggard {

// True if a file that begins with `head` (decompressed) has records of NCCL's Inspector plugin.
bool IsInspectorLog(std::string_view head);

// One source per process. Give all logs in one call: a process may be in several files, as copies
// or as pieces. A file that cannot be used is added to `problems`, and the others are still read.
std::vector<std::unique_ptr<BlockSource>> OpenInspectorLogs(const std::vector<std::string>& paths,
                                                            std::vector<InputError>& problems);

}  // namespace laggard
