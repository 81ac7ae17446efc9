#include "analysis/job_replay.h"

#include <algorithm>
#include <map>

#include "analysis/statistics.h"

namespace laggard {
namespace {

using Node = ReplayGraph::Node;

constexpr size_t kMembersSampled = 9;
constexpr double kMostTransferSpread = 1.25;
// Members are walked a few at a time, so that both their rows and the nodes stay in the cache.
constexpr size_t kMembersPerTile = 16;

// A group that lacks a rank's record may hold the wait for that rank in all of its durations. The
// same operation's complete groups, or else the shorter ones of its size, show what a transfer
// takes.
std::vector<double> UsualTransfersS(const Role& role, const Matching& matching) {
  const std::vector<uint32_t> members = SampleMembers(role, kMembersSampled);
  std::vector<double> usual_s;
  std::vector<int64_t> complete_ns;
  std::vector<int64_t> incomplete_ns;
  std::map<std::pair<uint64_t, uint64_t>, std::vector<size_t>> unsure_by_lane_and_size;
  for (size_t column = 0; column < role.columns.size(); ++column) {
    complete_ns.clear();
    incomplete_ns.clear();
    for (const uint32_t member : members) {
      const uint32_t event = role.EventAt(member, column);
      const Group* group = event == kNone ? nullptr : matching.GroupOf(role.ranks[member], event);
      if (group != nullptr && group->timed > 0)
        (group->complete ? complete_ns : incomplete_ns).push_back(group->transfer_ns);
    }
    usual_s.push_back(ToSeconds(complete_ns.empty() ? QuantileInPlace(incomplete_ns, 0)
                                                    : MedianInPlace(complete_ns)));
    if (complete_ns.empty() && !incomplete_ns.empty())
      unsure_by_lane_and_size[{role.columns[column].lane_kind, role.columns[column].bytes}]
          .push_back(column);
  }
  for (const auto& [like, columns] : unsure_by_lane_and_size) {
    std::vector<double> like_s;
    for (const size_t column : columns) like_s.push_back(usual_s[column]);
    const double longest_s = kMostTransferSpread * QuantileInPlace(like_s, 0.25);
    for (const size_t column : columns) usual_s[column] = std::min(usual_s[column], longest_s);
  }
  return usual_s;
}

}  // namespace

// Lays out one role's nodes and edges.
class JobReplay::Builder {
 public:
  Builder(JobReplay& replay, size_t role, const Matching& matching,
          std::vector<ReplayGraph::Edge>& edges)
      : replay_(replay),
        index_(role),
        role_(replay.roles_[role].timeline.role),
        work_(*replay.roles_[role].work),
        matching_(matching),
        edges_(edges),
        usual_transfers_s_(UsualTransfersS(role_, matching)) {}

  void Build() {
    const Launches& launches = work_.launches;
    const size_t members = role_.ranks.size();
    std::vector<Node>& step_ends = replay_.step_ends_[index_];
    step_ends.resize((launches.first_of_step.size() - 1) * members);
    end_nodes_.resize(std::min(members, kMembersPerTile) * role_.columns.size());
    for (size_t tile = 0; tile < members; tile += kMembersPerTile) {
      size_t step = 0;
      for (uint32_t launch = 0; launch < launches.size(); ++launch) {
        step += launch == launches.first_of_step[step + 1] ? 1 : 0;
        for (size_t member = tile; member < std::min(members, tile + kMembersPerTile); ++member) {
          AddLaunch(member, launch);
          step_ends[step * members + member] =
              EndNode(member, launches.launches[launch].end_column - 1);
        }
      }
    }
  }

 private:
  Node& EndNode(size_t member, size_t column) {
    return end_nodes_[member % kMembersPerTile * role_.columns.size() + column];
  }

  Node AddNode(double duration_s) {
    replay_.measured_.push_back(duration_s);
    return replay_.measured_.size() - 1;
  }

  void AfterLaunch(size_t member, uint32_t launch, Node node) {
    const Launch& earlier = work_.launches.launches[launch];
    for (uint32_t column = earlier.first_column; column < earlier.end_column; ++column) {
      edges_.push_back({EndNode(member, column), node});
    }
  }

  void AddLaunch(size_t member, uint32_t index) {
    const Launch& launch = work_.launches.launches[index];
    const Work& work = work_.by_member[member][index];
    const Node ready = replay_.WorkNode(index_, member, index);
    replay_.measured_[ready] = work.seconds;
    const uint32_t awaited = work.basis == Work::Basis::kNoWork ? kNone : launch.awaited;
    if (awaited != kNone) AfterLaunch(member, awaited, ready);
    if (index > 0 && awaited != index - 1)
      edges_.push_back({replay_.WorkNode(index_, member, index - 1), ready});

    const auto after_queue = [&](Node node) {
      edges_.push_back({ready, node});
      for (const uint32_t ahead : {launch.serial, launch.behind}) {
        if (ahead != kNone && ahead != awaited) AfterLaunch(member, ahead, node);
      }
    };
    if (launch.end_column - launch.first_column == 1) {
      AddOperation(member, launch.first_column, after_queue);
      return;
    }
    const Node start = AddNode(0);
    after_queue(start);
    for (uint32_t column = launch.first_column; column < launch.end_column; ++column) {
      AddOperation(member, column, [&](Node node) { edges_.push_back({start, node}); });
    }
  }

  // Broadcast and Reduce are not barriers, so each rank runs them alone.
  template <typename AfterStart>
  void AddOperation(size_t member, uint32_t column, AfterStart after_start) {
    const uint32_t event = role_.EventAt(member, column);
    const uint32_t index = event == kNone ? kNone : matching_.group_of[role_.ranks[member]][event];
    const Function function = role_.columns[column].function;
    const bool meets = index != kNone && (IsSynchronising(function) || IsPointToPoint(function));
    if (meets) {
      const Group& group = matching_.groups[index];
      if (!group.complete) {
        replay_.measured_[index] =
            group.timed == 0 ? usual_transfers_s_[column]
                             : std::min(ToSeconds(group.transfer_ns), usual_transfers_s_[column]);
      }
      after_start(EndNode(member, column) = TransferNode(index));
    }
    if (!meets ||
        (function == Function::kSend && role_.columns[column].bytes <= kLargestBufferedSendBytes)) {
      after_start(EndNode(member, column) = AddNode(usual_transfers_s_[column]));
    }
  }

  JobReplay& replay_;
  size_t index_;
  const Role& role_;
  const OwnWork& work_;
  const Matching& matching_;
  std::vector<ReplayGraph::Edge>& edges_;
  std::vector<double> usual_transfers_s_;  // by column
  std::vector<Node> end_nodes_;            // by member of the tile, then column
};

JobReplay::JobReplay(const std::vector<MeasuredRole>& roles, const Matching& matching)
    : roles_(roles), step_ends_(roles.size()) {
  size_t nodes = matching.groups.size();
  for (const MeasuredRole& role : roles) {
    first_work_node_.push_back(nodes);
    if (role.work) nodes += role.work->launches.size() * role.timeline.members();
  }
  measured_.reserve(2 * nodes);
  for (const Group& group : matching.groups)
    measured_.push_back(group.complete ? ToSeconds(group.transfer_ns) : 0);
  measured_.resize(nodes);
  std::vector<ReplayGraph::Edge> edges;
  edges.reserve(4 * nodes);
  for (size_t role = 0; role < roles.size(); ++role) {
    if (roles[role].work) Builder(*this, role, matching, edges).Build();
  }
  graph_.emplace(measured_.size(), edges);
}

std::vector<double> JobReplay::StepTimes(const Ends& ends, size_t role,
                                         std::optional<size_t> member) const {
  const size_t members = roles_[role].timeline.members();
  std::vector<double> times_s;
  double previous_s = 0;
  for (size_t first = 0; first < step_ends_[role].size(); first += members) {
    double end_s = previous_s;
    for (size_t i = member.value_or(0); i < (member ? *member + 1 : members); ++i)
      end_s = std::max(end_s, ends[step_ends_[role][first + i]]);
    times_s.push_back(end_s - previous_s);
    previous_s = end_s;
  }
  return times_s;
}

}  // namespace laggard
