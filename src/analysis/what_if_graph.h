#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "analysis/replay_graph.h"
#include "model/work_trace.h"

namespace laggard {

// What waits for what within any one step of a trace, by the rules in docs/what-if.md. An item is
// named by its place in the step: data-parallel rank * slots + slot.
struct StepDependencies {
  std::vector<ReplayGraph::Edge> edges;
  // Items that start their transfer together, when the last of them is ready.
  std::vector<std::vector<uint32_t>> groups;
  std::string inconsistency;  // why the rules do not fit the trace; empty when they do
};

StepDependencies FindStepDependencies(const WorkTrace& trace);

}  // namespace laggard
