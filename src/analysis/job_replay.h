#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "analysis/matching.h"
#include "analysis/own_work.h"
#include "analysis/replay_graph.h"
#include "analysis/role_waits.h"

namespace laggard {

struct MeasuredRole {
  RoleTimeline timeline;
  std::optional<OwnWork> work;     // only with Evidence::kTimeline
  std::optional<RoleWaits> waits;  // only with Evidence::kDurations
};

// A window as a graph of own work and transfers, to be replayed with some of them changed.
class JobReplay {
 public:
  using Durations = std::vector<double>;  // in seconds, by node
  using Ends = std::vector<double>;

  // `roles` and `matching` must outlive it.
  JobReplay(const std::vector<MeasuredRole>& roles, const Matching& matching);

  const Durations& measured() const { return measured_; }
  Ends Run(Durations durations) const { return graph_->Replay(std::move(durations)); }

  ReplayGraph::Node WorkNode(size_t role, size_t member, size_t launch) const {
    return first_work_node_[role] + launch * roles_[role].timeline.members() + member;
  }
  static ReplayGraph::Node TransferNode(uint32_t group) { return group; }

  // How long each step took in a replay, for one member or for the role's slowest.
  std::vector<double> StepTimes(const Ends& ends, size_t role,
                                std::optional<size_t> member = std::nullopt) const;

 private:
  class Builder;

  const std::vector<MeasuredRole>& roles_;
  std::vector<ReplayGraph::Node> first_work_node_;         // by role
  std::vector<std::vector<ReplayGraph::Node>> step_ends_;  // by role, then step and member
  Durations measured_;
  std::optional<ReplayGraph> graph_;
};

}  // namespace laggard
