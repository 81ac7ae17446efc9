#pragma once

#include <vector>

#include "diagnosis/survey.h"

namespace laggard {

// Names the ports next to the GPUs of a slow collective's suspect ranks. A port can be slow with
// clean counters, so each is given with its rate and the most that it was seen to send.
void DescribeNearestPorts(const std::vector<HostSurvey>& hosts, Finding& finding);

}  // namespace laggard
