#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <ranges>
#include <vector>

#include "plugin/nccl/events.h"
#include "plugin/nccl/pending_table.h"
#include "plugin/nccl/stamp_judge.h"

namespace laggard::plugin {

struct NcclMode {
  int abi = 0;
  bool kernel_events = true;
};

// One communicator's operations in flight. NCCL never says that an operation is over, so this
// decides: when its channels have ended, or a later kernel has. Age alone never ends one.
class OperationQueue {
 public:
  using Receiver = std::function<void(const PendingOperation&)>;

  OperationQueue(NcclMode mode, uint32_t device, PendingTable& table)
      : mode_(mode), device_(device), table_(table) {}

  void Add(const CallEvent& call);
  void AddSendToSelf() { hazard_ = Hazard::kThisPlan; }
  // The result stays where it is until it has been released. `call_ns` is 0 if unknown. `batches`
  // counts the kernels of the process.
  PendingOperation& Add(uint64_t id, const IssueEvent& issue, int64_t call_ns, uint32_t& batches);
  void Add(PendingOperation& pending, const StampEvent& event, int64_t now_ns);

  // Hands over the operations that are over, with their stamps judged.
  void Release(int64_t now_ns, const Receiver& receiver);
  // The same at the end of the communicator, when no more stamps can come.
  void ReleaseAtEnd(int64_t now_ns, const Receiver& receiver);
  // Hands over the oldest, to make room, unless the GPU is still inside it.
  bool ReleaseOldest(const Receiver& receiver);

  // Appends the oldest `most` operations that are not known to have finished.
  void ListUnfinished(size_t most, std::vector<Operation>& out) const;

  const std::deque<PendingOperation*>& pending() const { return queue_; }
  uint32_t device() const { return device_; }
  const StampJudge& judge() const { return judge_; }

 private:
  // A kernel that is known to have finished.
  struct Finished {
    uint64_t plan = 0;
    int64_t start_ns = 0;
  };

  uint64_t SequenceOf(const IssueEvent& issue);
  Hazard HazardOfBroadcasts(const PendingOperation& pending) const;
  Finished NewestFinished(int64_t quiet_since_ns) const;
  bool IsOver(const PendingOperation& pending, int64_t quiet_since_ns,
              std::optional<Finished>& newest) const;
  bool IsHeld(const PendingOperation& pending, int64_t now_ns) const;
  void ReleaseWhile(int64_t quiet_since_ns,
                    const std::function<bool(const PendingOperation&)>& ready,
                    const Receiver& receiver);
  auto operations() const {
    return queue_ | std::views::transform([](PendingOperation* p) -> auto& { return *p; });
  }
  void Hand(PendingOperation& pending, const Receiver& receiver);
  void PopReleased();
  void MarkOverwritten();

  const NcclMode mode_;
  const uint32_t device_;
  PendingTable& table_;
  std::deque<PendingOperation*> queue_;
  StampJudge judge_;

  std::array<uint64_t, kFunctionCount> next_sequence_ = {};
  uint64_t issued_ = 0;
  uint64_t newest_ended_ = 0;  // serials
  uint64_t overwritable_below_ = 0;
  uint64_t aborted_from_ = UINT64_MAX;

  uint32_t nccl_plan_ = 0;
  uint64_t plan_ = 0;
  uint32_t batch_ = 0;
  int64_t plan_host_ns_ = 0;
  int64_t previous_plan_host_ns_ = 0;

  Hazard hazard_ = Hazard::kNone;  // for the next operation
  uint32_t broadcast_calls_ = 0;
  bool broadcasts_are_seen_ = false;
  bool broadcast_was_captured_ = false;
  bool last_call_was_eager_ = false;
};

}  // namespace laggard::plugin
