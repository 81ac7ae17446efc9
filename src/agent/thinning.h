#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "recording/shipment.h"

namespace laggard {

// What thinning has done to one recording, up to some place in it.
struct ThinnedSoFar {
  uint64_t operations_dropped = 0;
  // The next kept operation with at least this `issue_order` follows a gap.
  std::optional<uint64_t> gap_from_order;
};

// Rewrites History frames one for one, without the operations that `thinning` leaves out. Signs of
// life stay, and count those as lost. Returns true if any operation was dropped.
bool ThinFrames(std::string& frames, const recording::Thinning& thinning, ThinnedSoFar& so_far);

}  // namespace laggard
