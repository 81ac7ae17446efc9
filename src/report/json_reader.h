#pragma once

#include <string_view>
#include <vector>

#include "model/job_report.h"

namespace laggard {

// The inverse of JsonReport. Times of day come back to within a microsecond. Fields that it does
// not know are skipped, and those that are absent keep their defaults. Throws std::runtime_error,
// with the cause, for what is not such a report.
std::vector<JobReport> ParseJsonReport(std::string_view text);

}  // namespace laggard
