#include "analysis/measured_role.h"

#include <algorithm>

#include "base/parallel.h"

namespace laggard {

std::vector<MeasuredRole> MeasureRoles(std::vector<Role> roles, const Window& window,
                                       const Matching& matching, bool opens_job) {
  std::vector<MeasuredRole> measured(roles.size());
  for (size_t i = 0; i < roles.size(); ++i) measured[i].timeline.role = std::move(roles[i]);
  ForEachRole(measured, [&](size_t index) {
    auto& [timeline, work, waits] = measured[index];
    timeline = TimeSteps(std::move(timeline.role), window, matching, opens_job);
    if (timeline.role.evidence == Evidence::kTimeline) work = MeasureOwnWork(timeline, window);
    if (timeline.role.evidence == Evidence::kDurations)
      waits.emplace(timeline.role, window, matching);
  });
  return measured;
}

void ForEachRole(const std::vector<MeasuredRole>& roles, const std::function<void(size_t)>& body) {
  size_t ranks = 0;
  size_t largest = 0;
  for (const MeasuredRole& role : roles) {
    ranks += role.timeline.members();
    largest = std::max(largest, role.timeline.members());
  }
  if (largest * UsableCores() <= ranks) {
    ParallelFor(roles.size(), body);
    return;
  }
  for (size_t index = 0; index < roles.size(); ++index) body(index);
}

}  // namespace laggard
