#pragma once

#include <span>
#include <string>
#include <vector>

#include "model/job_report.h"
#include "model/placement.h"

namespace laggard {

// Where two or more of `hosts` are slow or faulty, adds to their findings what they share and the
// healthy ones lack: a place, or one of JobReport::versions.
void NameSharedTraits(const std::vector<std::string>& hosts, std::span<const Placement> placements,
                      JobReport& job);

}  // namespace laggard
