#pragma once

#include <cstddef>
#include <vector>

namespace laggard {

// Who waits for whom: for each node, the nodes that it waits for.
using WaitGraph = std::vector<std::vector<size_t>>;

WaitGraph Reversed(const WaitGraph& graph);

// For each node, whether it is one of `starts` or can be reached from one.
std::vector<bool> Reachable(const WaitGraph& graph, std::vector<size_t> starts);

// The sets of nodes at which waiting ends: a node that waits for nothing, or nodes that wait only
// for each other. Each set is sorted.
std::vector<std::vector<size_t>> DeadEnds(const WaitGraph& graph);

}  // namespace laggard
