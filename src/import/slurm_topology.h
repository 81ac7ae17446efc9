#pragma once

#include <string_view>
#include <vector>

#include "model/placement.h"

namespace laggard {

// topology.conf, or the output of `scontrol show topology`.
bool IsSlurmTopology(std::string_view head);

// Throws DataError, naming the line.
std::vector<Placement> ParseSlurmTopology(std::string_view text);

}  // namespace laggard
