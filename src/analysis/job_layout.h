#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "analysis/process_history.h"
#include "model/finding.h"

namespace laggard {

struct JobCommunicator {
  struct Member {
    uint32_t rank;  // JobLayout::ranks
    int32_t position;
  };
  uint64_t id = 0;
  std::string name;
  int32_t size = 0;
  int32_t node_count = 0;
  std::vector<Member> members;  // only those with a record
};

// Where the ranks' lanes meet: one collective on a communicator, or one direction between two of
// its ranks (with Function::kSend).
struct JobLane {
  uint32_t communicator = 0;
  Function function = Function::kUnknown;
  uint32_t size = 0;            // the ranks that take part
  std::vector<uint32_t> ranks;  // those seen to, for Send and Recv only

  bool to_self() const { return ranks.size() == 2 && ranks[0] == ranks[1]; }
};

struct JobRank {
  RankIdentity identity;
  RankHistory* history = nullptr;
  const ProcessHistory* process = nullptr;
  uint32_t component = 0;  // the same for ranks that a chain of communicators joins

  void Keep(auto& archive) { archive(identity, component); }
};

// Who is in the job and who talks to whom. Indexes never change once given.
class JobLayout {
 public:
  // Takes in the ranks, communicators and lanes that have appeared since the last call.
  void Update(std::deque<ProcessHistory>& processes);
  // Points a copied or loaded layout at the processes that came with it.
  void Link(std::deque<ProcessHistory>& processes);

  const std::vector<JobRank>& ranks() const { return ranks_; }
  const std::vector<JobCommunicator>& communicators() const { return communicators_; }
  const std::vector<JobLane>& lanes() const { return lanes_; }
  const std::vector<uint32_t>& RanksOf(size_t process) const { return ranks_by_process_[process]; }

  const RankLane& RankLaneOf(uint32_t rank, const Event& event) const {
    return ranks_[rank].history->lanes[event.lane];
  }
  const JobLane& LaneOf(uint32_t rank, const Event& event) const {
    return lanes_[RankLaneOf(rank, event).job_lane];
  }
  // The largest of what the launcher said and what the communicators show.
  int32_t world_size() const { return world_size_; }
  size_t HostCount() const;
  // Orders ranks by global number, then by host and pid.
  bool RankBefore(uint32_t a, uint32_t b) const;
  std::vector<RankIdentity> Identities(std::vector<uint32_t> ranks) const;

  void Keep(auto& archive) {
    archive(ranks_, communicators_, lanes_, ranks_by_process_, communicator_by_id_and_size_,
            lane_by_key_, world_size_);
  }

 private:
  bool AddMemberships(uint32_t rank);
  void AddLanes(uint32_t rank);
  void NumberRanks();
  void FindComponents();

  std::vector<JobRank> ranks_;
  std::vector<JobCommunicator> communicators_;
  std::vector<JobLane> lanes_;
  std::vector<std::vector<uint32_t>> ranks_by_process_;
  std::map<std::pair<uint64_t, int32_t>, uint32_t> communicator_by_id_and_size_;
  std::map<std::tuple<uint32_t, Function, int32_t, int32_t>, uint32_t> lane_by_key_;
  int32_t world_size_ = 0;
};

}  // namespace laggard
