#pragma once

#include "model/job_report.h"
#include "report/text_layout.h"

namespace laggard {

// The five checks over all hosts in one entry, then what they found beyond the findings. With
// `each`, every check of every host instead.
void AddChecks(TextLayout& layout, std::string_view label, const JobReport& job, bool each);

// The versions that differ between hosts; with `all`, also those that do not.
void AddVersions(TextLayout& layout, const JobReport& job, bool all);

}  // namespace laggard
