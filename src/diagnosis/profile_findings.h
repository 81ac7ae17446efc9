#pragma once

#include <memory>
#include <span>

#include "model/job_report.h"
#include "model/profile.h"

namespace laggard {

// Adds to each finding the functions and kernels that set its ranks apart from their peers, and
// the commands that draw them, and adds the profiles' notes to the blind spots. Call it once the
// findings have their numbers and the node checks have named their causes. `profiles` may be those
// of any jobs, and are left rewound.
//
// `laggard flame` numbers findings as an analysis with the default options does. After any other,
// clear `usual_numbers`, and the commands give each finding's times instead.
void ExplainWithProfiles(JobReport& job, std::span<const std::unique_ptr<ProfileSource>> profiles,
                         bool usual_numbers = true);

}  // namespace laggard
