#include "analysis/replay_graph.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

namespace laggard {
namespace {

constexpr ReplayGraph::Node kBrokenEdge = std::numeric_limits<ReplayGraph::Node>::max();

}  // namespace

ReplayGraph::ReplayGraph(size_t node_count, std::span<const Edge> edges)
    : first_predecessor_(node_count + 1), predecessors_(edges.size()) {
  for (const Edge& edge : edges) ++first_predecessor_[edge.after];
  std::partial_sum(first_predecessor_.begin(), first_predecessor_.end(),
                   first_predecessor_.begin());
  for (const Edge& edge : edges) predecessors_[--first_predecessor_[edge.after]] = edge.before;
  SortNodes();
}

ReplayGraph::ReplayGraph(std::vector<uint32_t> first_predecessor, std::vector<Node> predecessors)
    : first_predecessor_(std::move(first_predecessor)), predecessors_(std::move(predecessors)) {
  SortNodes();
}

// Depth first through the predecessors, with a stack of our own: chains are millions long.
void ReplayGraph::SortNodes() {
  enum class Visit : uint8_t { kNew, kOpen, kDone };
  struct Frame {
    Node node;
    uint32_t next_edge;
  };
  const size_t count = first_predecessor_.size() - 1;
  std::vector<Visit> visits(count, Visit::kNew);
  std::vector<Frame> stack;
  order_.reserve(count);
  for (Node root = 0; root < count; ++root) {
    if (visits[root] != Visit::kNew) continue;
    visits[root] = Visit::kOpen;
    Frame frame{root, first_predecessor_[root]};
    while (true) {
      if (frame.next_edge == first_predecessor_[frame.node + 1]) {
        visits[frame.node] = Visit::kDone;
        order_.push_back(frame.node);
        if (stack.empty()) break;
        frame = stack.back();
        stack.pop_back();
        continue;
      }
      Node& before = predecessors_[frame.next_edge++];
      if (visits[before] == Visit::kNew) {
        visits[before] = Visit::kOpen;
        stack.push_back(frame);
        frame = {before, first_predecessor_[before]};
      } else if (visits[before] == Visit::kOpen) {
        before = kBrokenEdge;
        ++cycles_broken_;
      }
    }
  }
}

std::vector<double> ReplayGraph::Replay(std::vector<double> durations) const {
  std::vector<double> ends = std::move(durations);
  for (const Node node : order_) {
    double start = 0;
    for (uint32_t edge = first_predecessor_[node]; edge < first_predecessor_[node + 1]; ++edge) {
      if (predecessors_[edge] != kBrokenEdge) start = std::max(start, ends[predecessors_[edge]]);
    }
    ends[node] += start;
  }
  return ends;
}

}  // namespace laggard
