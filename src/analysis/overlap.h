#pragma once

#include "analysis/launches.h"

namespace laggard {

// Learns Launch::awaited for each slot.
//
// A rank's work for a launch begins when its work for the last one was done and the awaited launch
// has ended. Without overlap that is the launch just before; with overlap it is an earlier one, or
// none. The right choice is the one under which the work varies least from step to step, since a
// wrong one mixes other ranks' timing into it.
void LearnOverlap(const RoleTimeline& timeline, Launches& launches);

}  // namespace laggard
