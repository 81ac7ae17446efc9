#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace laggard {

// What waits for what. A node ends its duration after the last of its predecessors, or after time
// 0 if it has none; a collective is a node whose predecessors are its ranks' arrivals. Durations
// are given at each replay, so one graph answers every "what if".
class ReplayGraph {
 public:
  using Node = uint32_t;
  struct Edge {
    Node before;
    Node after;
  };

  ReplayGraph(size_t node_count, std::span<const Edge> edges);
  // The predecessors of node n are predecessors[first_predecessor[n] .. first_predecessor[n + 1]).
  ReplayGraph(std::vector<uint32_t> first_predecessor, std::vector<Node> predecessors);

  size_t node_count() const { return order_.size(); }
  // Each node comes after its predecessors.
  const std::vector<Node>& order() const { return order_; }
  // Inconsistent input can make a cycle. Each is broken at one edge, which replays ignore.
  size_t cycles_broken() const { return cycles_broken_; }

  // Takes each node's duration and returns its end, in the same unit.
  std::vector<double> Replay(std::vector<double> durations) const;

 private:
  void SortNodes();

  std::vector<uint32_t> first_predecessor_;
  std::vector<Node> predecessors_;
  std::vector<Node> order_;
  size_t cycles_broken_ = 0;
};

}  // namespace laggard
