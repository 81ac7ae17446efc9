#pragma once

#include <vector>

#include "analysis/lateness.h"
#include "analysis/matching.h"
#include "analysis/role_timeline.h"

namespace laggard {

// How long each member of a role waited in each operation. It is all that an input with durations
// and no timeline can show.
class RoleWaits {
 public:
  RoleWaits(const Role& role, const Window& window, const Matching& matching);

  // Like ranks take the same time for a step, so what one does not spend waiting it works. Links
  // of unlike speed distort waits one way and durations the other, so both must show it.
  void AddExcess(const RoleTimeline& timeline, ExcessTable& table) const;

  // Whether the late member itself waits much longer than need be on some lane. It may then be
  // passing a delay on, and durations alone cannot tell.
  bool MayPassOn(const RoleTimeline& timeline, const LateRun& run) const;

 private:
  using Table = std::vector<std::vector<float>>;  // by member and column; 0 where unknown

  // Beyond the role's usual.
  Table waits_s_;
  Table durations_s_;
  std::vector<float> least_waits_s_;  // by column
};

}  // namespace laggard
