#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "import/output_reader.h"

namespace laggard {

// Whether the line holds a message of NCCL_DEBUG=INFO, after any prefix or other output.
bool IsNcclLogLine(std::string_view line);

// Its memory grows with the number of processes, not of lines.
std::unique_ptr<OutputReader> MakeNcclLogReader(const std::string& file);

}  // namespace laggard
