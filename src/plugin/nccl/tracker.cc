#include "plugin/nccl/tracker.h"

#include <algorithm>
#include <utility>

namespace laggard::plugin {
namespace {

// Far more than CUDA lets a job queue.
constexpr size_t kMostPending = 16384;
constexpr size_t kMostCalls = 65536;
constexpr size_t kMostListed = 2048;
constexpr size_t kMostListedPerCommunicator = 256;

// A call that is no operation by then is counted as unseen.
constexpr int64_t kCallSettlesNs = kSecondNs;

}  // namespace

void Tracker::SetTime(int64_t now_ns, int64_t unix_offset_ns) {
  now_ns_ = now_ns;
  unix_offset_ns_ = unix_offset_ns;
}

void Tracker::SetDropped(uint64_t dropped) {
  if (dropped <= dropped_) return;
  const uint64_t count = dropped - std::exchange(dropped_, dropped);
  next_issue_order_ += count;
  lost_ += count;
  gap_ = true;
}

bool Tracker::Note(const std::string& text) {
  const bool is_new = notes_.insert(text).second;
  if (is_new) block_.notes.push_back(text);
  return is_new;
}

void Tracker::Add(const Communicator& communicator) {
  if (clocks_.size() <= communicator.device) clocks_.resize(communicator.device + 1);
  block_.communicators.push_back(communicator);
  queues_.try_emplace(communicator.index, mode_, communicator.device, table_);
}

void Tracker::Add(uint64_t id, const CallEvent& call) {
  const auto queue = queues_.find(call.communicator);
  if (queue == queues_.end()) return;
  queue->second.Add(call);
  if (!call.captured) {
    if (calls_.size() >= kMostCalls) SettleCalls(calls_.front().host_ns + 1);
    calls_.push_back({.id = id, .host_ns = call.host_ns, .function = call.function});
  } else if (!mode_.kernel_events) {
    Note("without kernel events, the replays of CUDA graphs are not recorded");
  }
}

// Returns the time of the operation's call, or 0.
int64_t Tracker::MatchCall(const IssueEvent& issue) {
  if (issue.call_id == 0) return 0;
  const auto call = std::ranges::lower_bound(calls_, issue.call_id, {}, &Call::id);
  if (call == calls_.end() || call->id != issue.call_id) {
    uint64_t& unseen = unseen_[static_cast<size_t>(issue.function)];
    if (unseen == 0) return 0;
    --unseen;
    if (unseen_since_last_operation_ > 0) --unseen_since_last_operation_;
    return 0;
  }
  if (call->hides_work() && call->next_operation_id != 0) {
    if (PendingOperation* next = table_.Find(call->next_operation_id)) --next->unmatched_calls;
  }
  call->matched = true;
  const int64_t call_ns = call->host_ns;
  SettleCalls(0);
  return call_ns;
}

void Tracker::FollowCalls(PendingOperation& pending, uint64_t before_id) {
  for (; followed_calls_ < calls_.size(); ++followed_calls_) {
    Call& call = calls_[followed_calls_];
    if (call.id > before_id) break;
    call.next_operation_id = pending.id;
    if (call.hides_work()) ++pending.unmatched_calls;
  }
}

void Tracker::SettleCalls(int64_t called_before_ns) {
  while (!calls_.empty() && (calls_.front().matched || calls_.front().host_ns < called_before_ns)) {
    if (calls_.front().hides_work()) {
      ++unseen_[static_cast<size_t>(calls_.front().function)];
      if (followed_calls_ == 0) ++unseen_since_last_operation_;
    }
    calls_.pop_front();
    if (followed_calls_ > 0) --followed_calls_;
  }
}

bool Tracker::MakeRoom() {
  if (table_.size() < kMostPending) return true;
  const auto longest = std::ranges::max_element(
      queues_, {}, [](const auto& entry) { return entry.second.pending().size(); });
  return longest->second.ReleaseOldest(receiver());
}

void Tracker::Add(uint64_t id, const IssueEvent& issue) {
  SetDropped(issue.dropped_before);
  const int64_t call_ns = MatchCall(issue);
  const auto found = queues_.find(issue.communicator);
  if (found == queues_.end()) return;
  OperationQueue& queue = found->second;
  if (issue.to_self) return queue.AddSendToSelf();

  const uint64_t issue_order = next_issue_order_++;
  if (!MakeRoom()) {
    ++lost_;
    gap_ = true;
    return;
  }
  PendingOperation& pending = queue.Add(id, issue, call_ns, batches_);
  pending.operation.issue_order = issue_order;
  pending.operation.enqueue_ns += unix_offset_ns_;
  pending.operation.follows_gap = gap_ || unseen_since_last_operation_ > 0;
  gap_ = false;
  unseen_since_last_operation_ = 0;
  FollowCalls(pending, issue.call_id != 0 ? issue.call_id : id);
}

void Tracker::Add(const StampEvent& event) {
  PendingOperation* pending = table_.Find(event.operation_id);
  if (pending == nullptr) return;
  OperationQueue& queue = queues_.at(pending->operation.communicator);
  ClockFit& clock = clocks_[queue.device()];
  const int64_t device_ns = event.stamps.front().device_ns;
  if (event.host_ns != 0 && device_ns != 0) clock.Add(event.host_ns, device_ns);
  pending->clock_offset_ns = clock.offset_ns();
  queue.Add(*pending, event, now_ns_);
}

OperationQueue::Receiver Tracker::receiver() {
  return [this](const PendingOperation& pending) { Receive(pending); };
}

void Tracker::Receive(const PendingOperation& pending) {
  block_.operations.push_back(pending.operation);
  block_.operations.back().follows_gap |= pending.unmatched_calls > 0;
}

void Tracker::Release() {
  SettleCalls(now_ns_ - kCallSettlesNs);
  for (auto& [index, queue] : queues_) queue.Release(now_ns_, receiver());
}

void Tracker::ReleaseAtEnd(uint32_t communicator) {
  Release();
  queues_.at(communicator).ReleaseAtEnd(now_ns_, receiver());
}

Block Tracker::Remove(uint32_t communicator) {
  for (const PendingOperation* pending : queues_.at(communicator).pending()) {
    table_.Remove(*pending);
  }
  queues_.erase(communicator);
  return {.complete_up_to = CompleteUpTo(), .ended = {{communicator, now_ns_ + unix_offset_ns_}}};
}

uint64_t Tracker::CompleteUpTo() const {
  uint64_t order = next_issue_order_;
  for (const auto& [index, queue] : queues_) {
    if (queue.pending().empty()) continue;
    order = std::min(order, queue.pending().front()->operation.issue_order);
  }
  return order;
}

SignOfLife Tracker::Life() const {
  SignOfLife life{.host_ns = now_ns_ + unix_offset_ns_,
                  .operations_issued = next_issue_order_,
                  .operations_lost = lost_};
  for (size_t function = 0; function < unseen_.size(); ++function) {
    if (unseen_[function] > 0) {
      life.unseen.push_back({static_cast<Function>(function), unseen_[function]});
    }
  }
  const size_t busy =
      std::ranges::count_if(queues_, [](const auto& e) { return !e.second.pending().empty(); });
  const size_t most =
      std::clamp<size_t>(kMostListed / std::max<size_t>(busy, 1), 1, kMostListedPerCommunicator);
  for (const auto& [index, queue] : queues_) queue.ListUnfinished(most, life.unfinished);
  std::ranges::sort(life.unfinished, {}, &Operation::issue_order);
  return life;
}

Block Tracker::TakeBlock() {
  for (const auto& [index, queue] : queues_) {
    if (queue.judge().all_shifted()) {
      Note(
          "NCCL gives the times of other operations on every channel of a communicator (after a "
          "send to self, a Broadcast, or graphs mixed with plain calls), so its operations are "
          "not timed and a hang in it may not show");
    }
  }
  Block block = std::exchange(block_, {});
  block_.operations.reserve(block.operations.size());
  if (!std::ranges::is_sorted(block.operations, {}, &Operation::issue_order)) {
    std::ranges::sort(block.operations, {}, &Operation::issue_order);
  }
  for (uint32_t device = 0; device < clocks_.size(); ++device) {
    const ClockFit& clock = clocks_[device];
    if (!clock.known()) continue;
    block.clocks.push_back(
        {device, clock.host_ns() + unix_offset_ns_, clock.host_ns() - clock.offset_ns()});
  }
  block.complete_up_to = CompleteUpTo();
  block.life = Life();
  return block;
}

}  // namespace laggard::plugin
