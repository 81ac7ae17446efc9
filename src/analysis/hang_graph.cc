#include "analysis/hang_graph.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace laggard {
namespace {

// The nodes in the order in which a depth-first search leaves them.
std::vector<size_t> FinishingOrder(const WaitGraph& graph) {
  std::vector<size_t> order;
  std::vector<bool> seen(graph.size());
  std::vector<std::pair<size_t, size_t>> path;  // a node, and its next edge
  for (size_t start = 0; start < graph.size(); ++start) {
    if (seen[start]) continue;
    seen[start] = true;
    path.emplace_back(start, 0);
    while (!path.empty()) {
      auto& [node, edge] = path.back();
      if (edge == graph[node].size()) {
        order.push_back(node);
        path.pop_back();
      } else if (const size_t next = graph[node][edge++]; !seen[next]) {
        seen[next] = true;
        path.emplace_back(next, 0);
      }
    }
  }
  return order;
}

// Marks and returns the unmarked nodes that can be reached from `nodes`, themselves included.
std::vector<size_t> Flood(const WaitGraph& graph, std::vector<size_t> nodes,
                          std::vector<bool>& marked) {
  std::vector<size_t> reached;
  while (!nodes.empty()) {
    const size_t node = nodes.back();
    nodes.pop_back();
    if (marked[node]) continue;
    marked[node] = true;
    reached.push_back(node);
    nodes.insert(nodes.end(), graph[node].begin(), graph[node].end());
  }
  return reached;
}

}  // namespace

WaitGraph Reversed(const WaitGraph& graph) {
  WaitGraph reversed(graph.size());
  for (size_t node = 0; node < graph.size(); ++node) {
    for (const size_t next : graph[node]) reversed[next].push_back(node);
  }
  return reversed;
}

std::vector<bool> Reachable(const WaitGraph& graph, std::vector<size_t> starts) {
  std::vector<bool> reached(graph.size());
  Flood(graph, std::move(starts), reached);
  return reached;
}

// Kosaraju's search for strongly connected components, keeping those that no edge leaves.
std::vector<std::vector<size_t>> DeadEnds(const WaitGraph& graph) {
  const WaitGraph reversed = Reversed(graph);
  const std::vector<size_t> order = FinishingOrder(graph);
  std::vector<bool> placed(graph.size());
  std::vector<std::vector<size_t>> ends;
  for (const size_t start : std::views::reverse(order)) {
    std::vector<size_t> nodes = Flood(reversed, {start}, placed);
    std::ranges::sort(nodes);
    const auto stays_inside = [&](size_t node) {
      return std::ranges::all_of(
          graph[node], [&](size_t next) { return std::ranges::binary_search(nodes, next); });
    };
    if (!nodes.empty() && std::ranges::all_of(nodes, stays_inside))
      ends.push_back(std::move(nodes));
  }
  return ends;
}

}  // namespace laggard
