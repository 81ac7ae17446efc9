#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "analysis/event.h"
#include "model/block.h"

namespace laggard {

// A rank's series of like operations: one function on one communicator, and for Send and Recv one
// peer. Sequence numbers count within a lane.
struct RankLane {
  uint32_t membership = 0;  // RankHistory::memberships
  Function function = Function::kUnknown;
  int32_t peer = -1;
  uint64_t last_sequence = kUnknownSequence;
  uint32_t job_lane = kNone;  // set by JobLayout
};

struct Membership {
  Communicator communicator;
  uint32_t job_communicator = kNone;  // set by JobLayout
  // Over the windows analysed so far.
  bool used = false;
  uint64_t largest_bytes = 0;
};

// One GPU of one process, with the events that await analysis.
struct RankHistory {
  std::vector<Membership> memberships;
  std::vector<RankLane> lanes;
  std::vector<Event> events;
};

// Turns one process's blocks into events per rank, in order of issue.
class ProcessHistory {
 public:
  ProcessHistory() = default;
  explicit ProcessHistory(Process process) : process_(std::move(process)) {}
  // A copy; `with_events` or with none waiting.
  ProcessHistory(const ProcessHistory& other, bool with_events);
  ProcessHistory(ProcessHistory&&) noexcept = default;
  ProcessHistory& operator=(ProcessHistory&&) noexcept = default;

  void Add(const Block& block);
  // No more blocks will come.
  void Close();
  // Operations that end by then, on its host's clock, have missed their window and leave a gap.
  void RefuseUpTo(int64_t host_ns) { refused_up_to_ns_ = host_ns; }

  const Process& process() const { return process_; }
  bool closed() const { return closed_; }
  // References stay valid as ranks are added.
  std::deque<RankHistory>& ranks() { return ranks_; }
  const std::deque<RankHistory>& ranks() const { return ranks_; }
  const std::set<std::string>& notes() const { return notes_; }
  uint64_t operations_lost() const { return operations_lost_ + operations_unusable_; }
  const std::vector<UnseenCalls>& unseen() const { return unseen_; }
  // Its latest sign of life at which no finished operation was held back; 0 if none.
  int64_t complete_at_ns() const { return complete_at_ns_; }

  void Keep(auto& archive) {
    archive(process_, ranks_, devices_, routes_, held_, released_up_to_, notes_, unseen_,
            operations_lost_, operations_unusable_, complete_at_ns_, refused_up_to_ns_, closed_);
    if (archive.loading()) LinkRoutes();
  }

 private:
  struct Device {
    uint32_t rank = kNone;
    std::optional<int64_t> shift_ns;
    int32_t host_ahead_us = 0;
    uint32_t last_batch = 0;
    int64_t last_end_ns = 0;
    bool last_was_refused = false;
  };
  struct CommunicatorRoute {
    Device* device = nullptr;
    RankHistory* rank = nullptr;
    uint32_t device_number = 0;
    uint32_t membership = 0;
    std::array<uint32_t, kFunctionCount> collective_lanes{};
    std::map<int64_t, uint32_t> peer_lanes;

    void Keep(auto& archive) { archive(device_number, membership, collective_lanes, peer_lanes); }
  };

  void LinkRoutes();
  void AddCommunicator(const Communicator& communicator);
  void AddClock(const ClockPair& clock);
  void ReleaseHeld(uint64_t below_issue_order);
  void Append(const Operation& operation);
  CommunicatorRoute* RouteOf(uint32_t communicator);
  static uint32_t LaneOf(CommunicatorRoute& route, const Operation& operation);

  Process process_;
  std::deque<RankHistory> ranks_;
  std::map<uint32_t, Device> devices_;
  std::vector<std::pair<uint32_t, CommunicatorRoute>> routes_;  // sorted by Communicator::index
  std::vector<Operation> held_;  // finished, but an operation issued before them is not
  uint64_t released_up_to_ = 0;
  std::set<std::string> notes_;
  std::vector<UnseenCalls> unseen_;
  uint64_t operations_lost_ = 0;
  uint64_t operations_unusable_ = 0;
  int64_t complete_at_ns_ = 0;
  std::optional<int64_t> refused_up_to_ns_;
  bool closed_ = false;
};

}  // namespace laggard
