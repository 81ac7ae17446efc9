#pragma once

#include <string>
#include <vector>

#include "model/flame_graph.h"

namespace laggard::mcp {

// One function or kernel, summed over all of its places in a flamegraph.
struct FunctionTime {
  struct Seconds {
    double self = 0;
    double total = 0;  // with what it calls; recursion counts once
  };

  uint32_t node = 0;  // the place that has most of its time
  Seconds own;
  Seconds peers;
  double off_cpu_s = 0;  // a part of `own.self`
};

// A kernel's instructions and stall reasons count as the kernel's own time.
std::vector<FunctionTime> TimesByFunction(const FlameGraph& graph);

// With their lines, from `node` up to the top.
std::vector<Frame> StackOf(const FlameGraph& graph, uint32_t node);

}  // namespace laggard::mcp
