#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "analysis/matching.h"
#include "analysis/measured_role.h"

namespace laggard {

// A window's own work and transfers, to be replayed with some of them changed. The members of a
// role are played side by side, so the graph that orders the replay has nodes only for its
// launches.
class JobReplay {
 public:
  using Node = uint32_t;
  using Durations = std::vector<double>;          // in seconds, by node
  using Ends = std::vector<std::vector<double>>;  // of steps: by role, then step and member

  // `roles` must outlive it.
  JobReplay(const std::vector<MeasuredRole>& roles, const Matching& matching);

  const Durations& measured() const { return measured_; }
  Ends Run(const Durations& durations) const;

  Node WorkNode(size_t role, size_t member, size_t launch) const {
    return tracks_[role].first_work_node + launch * roles_[role].timeline.members() + member;
  }
  static Node TransferNode(uint32_t group) { return group; }

  // How long each step took in a replay, for one member or for the role's slowest.
  std::vector<double> StepTimes(const Ends& ends, size_t role,
                                std::optional<size_t> member = std::nullopt) const;

 private:
  class Player;

  // What a role's members do.
  struct Track {
    Node first_work_node = 0;
    uint32_t first_launch = 0;              // counting through all roles
    std::vector<uint32_t> groups;           // by column and member; kNone where it runs alone
    std::vector<uint8_t> awaits;            // by launch and member: whether Launch::awaited holds
    std::vector<double> usual_transfers_s;  // by column
  };
  // A launch's members start it, or finish it.
  struct Move {
    uint32_t role = 0;
    uint32_t launch : 31 = 0;
    bool finishes : 1 = false;
  };

  void FillTrack(uint32_t role, const Matching& matching);
  void OrderMoves(const Matching& matching, uint32_t launch_count);

  const std::vector<MeasuredRole>& roles_;
  size_t group_count_;
  std::vector<Track> tracks_;
  std::vector<Move> moves_;
  Durations measured_;
};

}  // namespace laggard
