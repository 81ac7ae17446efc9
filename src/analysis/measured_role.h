#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "analysis/own_work.h"
#include "analysis/role_waits.h"

namespace laggard {

// A role with all that its evidence shows.
struct MeasuredRole {
  RoleTimeline timeline;
  std::optional<OwnWork> work;     // only with Evidence::kTimeline
  std::optional<RoleWaits> waits;  // only with Evidence::kDurations
};

// `opens_job` says that the window is the job's first.
std::vector<MeasuredRole> MeasureRoles(std::vector<Role> roles, const Window& window,
                                       const Matching& matching, bool opens_job);

// Runs `body(index)` for all roles at once, or in turn if one is large enough to want every core.
void ForEachRole(const std::vector<MeasuredRole>& roles, const std::function<void(size_t)>& body);

}  // namespace laggard
