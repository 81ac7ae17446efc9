#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "analysis/job_layout.h"
#include "analysis/job_replay.h"
#include "analysis/lateness.h"

namespace laggard {

// A rank that made itself late; whether that cost the job anything is for the replay to say.
struct Suspect {
  uint32_t role = 0;
  LateRun run;  // its row is the member
  // For one that is judged against its own past: by step, the share of its work that is normal.
  std::vector<double> normal_share;
};

// Each rank's work per operation in the first steps that were seen of it, by the rank and the
// operations in a step.
using OwnPast = std::map<std::pair<uint32_t, uint32_t>, double>;

// Compares the members of each role with each other. A role that lies on one host may be slow as a
// whole, so it is also compared with its own past, less what the other roles have changed.
// `excess` is left with each role's table, where it has one.
std::vector<Suspect> FindSuspects(const std::vector<MeasuredRole>& roles, const JobLayout& layout,
                                  const Window& window, double min_cost_share, OwnPast& past,
                                  std::vector<std::optional<ExcessTable>>& excess);

}  // namespace laggard
