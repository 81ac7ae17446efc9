#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "model/reading.h"

namespace laggard {

// Whether a file that begins so holds output about a node: nvidia-smi's, dcgm-exporter's, ibstat's,
// a kernel log or NCCL's log. A training log may come to NCCL's lines late, so pass a long head.
bool IsNodeFile(std::string_view head);

// What the file says, in one snapshot for each host and output. Throws InputError.
std::vector<NodeSnapshot> ReadNodeFile(const std::string& path);

}  // namespace laggard
