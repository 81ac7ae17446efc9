#pragma once

#include <cstdint>
#include <vector>

#include "analysis/matching.h"
#include "analysis/roles.h"
#include "analysis/steps.h"

namespace laggard {

// A role with its steps and how long they took.
struct RoleTimeline {
  Role role;
  Steps steps;
  std::vector<double> step_s;
  std::vector<int64_t> step_end_ns;  // on the job's clock
  // The steps that verdicts rest on. The job's first step and scraps at the edges are left out.
  size_t first_judged = 0;
  size_t end_judged = 0;
  bool opens_job = false;

  size_t members() const { return role.ranks.size(); }
  size_t judged() const { return end_judged - first_judged; }
  // Whether they are training steps, and not mere stretches or single operations.
  bool HasRealSteps() const;
  // Whether the window holds it from beginning to end, so that its time counts.
  bool IsWholeStep(size_t step) const;
  int64_t StepStartNs(size_t step) const {
    return step_end_ns[step] - static_cast<int64_t>(step_s[step] * kSecondNs);
  }
};

// `opens_job` says that the window is the job's first.
RoleTimeline TimeSteps(Role role, const Window& window, const Matching& matching, bool opens_job);

}  // namespace laggard
