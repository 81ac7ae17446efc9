#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "model/placement.h"

namespace laggard {

// Slurm's topology.conf, the output of `scontrol show topology`, or a table with a column of hosts.
bool IsPlacementFile(std::string_view head);

// A host's switches come leaf first. Throws InputError.
std::vector<Placement> ReadPlacements(const std::string& path);

}  // namespace laggard
