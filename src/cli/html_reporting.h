#pragma once

#include <string>

#include "cli/reporting.h"

namespace laggard {

// The HTML report on inputs that were analysed with their charts.
std::string HtmlReportOf(const AnalyzedInputs& inputs);

}  // namespace laggard
