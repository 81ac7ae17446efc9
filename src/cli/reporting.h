#pragma once

#include <ostream>
#include <string>
#include <vector>

#include "diagnosis/options.h"

namespace laggard {

enum class ReportFormat : uint8_t { kText, kVerboseText, kJson };

// Opens `paths`, analyses them and prints the report on `out`. Each file that cannot be used is
// named on standard error, and the others are still read. Returns the number of findings. Throws,
// with a message for the user, when no file can be used, nothing is in scope or `out` fails.
size_t AnalyzeAndReport(const std::vector<std::string>& paths, const EngineOptions& options,
                        ReportFormat format, std::ostream& out);

}  // namespace laggard
