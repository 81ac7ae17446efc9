#pragma once

#include <vector>

#include "analysis/delay.h"
#include "analysis/matching.h"

namespace laggard {

// The ranks that wait for a delay's origins while it lasts, or that others wait for in turn.
std::vector<uint32_t> FindVictims(const Delay& delay, const JobLayout& layout, const Window& window,
                                  const Matching& matching);

}  // namespace laggard
