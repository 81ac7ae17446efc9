#pragma once

#include <string>
#include <vector>

#include "model/finding.h"

namespace laggard {

// "rank 3", "ranks 8-12, 14". Host and pid stand in for a rank whose number is unknown.
std::string DescribeRanks(const std::vector<RankIdentity>& ranks);

// The known hosts of `ranks`, sorted, each once.
std::vector<std::string> HostsOf(const std::vector<RankIdentity>& ranks);

}  // namespace laggard
