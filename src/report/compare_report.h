#pragma once

#include <span>
#include <string>

#include "model/comparison.h"
#include "report/json_report.h"

namespace laggard {

// The two forms of docs/compare.md.
std::string TextComparison(const Comparison& comparison);
std::string JsonComparison(const Comparison& comparison, std::span<const ReportedProblem> problems);

}  // namespace laggard
