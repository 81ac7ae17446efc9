#include "plugin/nccl/operation_queue.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace laggard::plugin {
namespace {

// Stamps that have not come by this long after their neighbours will not come.
constexpr int64_t kQuietNs = 500 * kMillisecondNs;
// A call is followed by its operation within this time, unless a CUDA callback does it.
constexpr int64_t kCallToIssueNs = 50 * kMillisecondNs;

// NCCL's ring has 64 places, and a kernel can be running before its operations are announced.
constexpr uint64_t kQueuedBehindToOverwrite = 48;
constexpr uint64_t kOperationsToShowOverwrite = 128;
constexpr int64_t kLongestOverwriteHoldNs = 2 * kSecondNs;

// An abort can end a stuck operation as if it had finished, shortly before `finalize`.
constexpr int64_t kStuckNs = kSecondNs;
constexpr int64_t kAbortToFinalizeNs = 1500 * kMillisecondNs;

// The least time by which a kernel must follow another's stamps to be surely a different one.
constexpr int64_t kDistinctNs = 2048;

// These two return false if there was nothing new.
bool AddStarts(PendingOperation& pending, std::span<const Stamp> starts) {
  const size_t before = pending.stamps.size();
  pending.stamps.resize(before + starts.size());
  ChannelStamps* next = &pending.stamps[before];
  uint64_t started = pending.started_channels;
  for (const Stamp& start : starts) {
    const uint64_t bit = uint64_t{1} << start.channel;
    if ((started & bit) != 0) continue;
    started |= bit;
    next->start_ns = start.device_ns;
    next++->channel = start.channel;
  }
  pending.stamps.resize(next - pending.stamps.data());
  return std::exchange(pending.started_channels, started) != started;
}

bool AddEnds(PendingOperation& pending, std::span<const Stamp> ends) {
  const std::span all(pending.stamps);
  uint8_t ended = pending.ended_channels;
  for (const Stamp& end : ends) {
    // Channels mostly end in the order in which they began.
    auto found = all.begin() + ended;
    if (found == all.end() || found->channel != end.channel) {
      found = std::ranges::find(all, end.channel, &ChannelStamps::channel);
    }
    // A second end belongs to some other operation.
    if (found == all.end() || found->ended) continue;
    found->end_ns = end.device_ns;
    found->ended = true;
    ++ended;
  }
  return std::exchange(pending.ended_channels, ended) != ended;
}

bool MayEndInAbort(const PendingOperation& pending, int64_t now_ns) {
  return pending.ended_channels > 0 &&
         pending.last_event_host_ns - pending.first_stamp_host_ns >= kStuckNs &&
         now_ns - pending.last_event_host_ns < kAbortToFinalizeNs;
}

int64_t LatestStampNs(const PendingOperation& pending) {
  int64_t latest_ns = 0;
  for (const ChannelStamps& stamps : pending.stamps) {
    if (!stamps.overwritten) latest_ns = std::max({latest_ns, stamps.start_ns, stamps.end_ns});
  }
  return latest_ns;
}

}  // namespace

void OperationQueue::Add(const CallEvent& call) {
  last_call_was_eager_ = !call.captured;
  if (call.function != Function::kBroadcast) return;
  ++broadcast_calls_;
  broadcast_was_captured_ |= call.captured;
}

// NCCL's count can stand still in a graph. With kernel events every replay is seen, so counting on
// gives the same number on all ranks.
uint64_t OperationQueue::SequenceOf(const IssueEvent& issue) {
  if (IsPointToPoint(issue.function) || issue.function == Function::kUnknown) return issue.sequence;
  uint64_t& next = next_sequence_[static_cast<size_t>(issue.function)];
  if (!mode_.kernel_events && (issue.in_graph || issue.sequence < next)) return kUnknownSequence;
  next = std::max(next, issue.sequence);
  return next++;
}

PendingOperation& OperationQueue::Add(uint64_t id, const IssueEvent& issue, int64_t call_ns,
                                      uint32_t& batches) {
  const bool first_of_plan = issue.plan == 0 || issue.plan != nccl_plan_;
  if (first_of_plan) {
    nccl_plan_ = issue.plan;
    ++plan_;
    batch_ = batches = std::max(batches + 1, 1U);
    previous_plan_host_ns_ = std::exchange(plan_host_ns_, issue.host_ns);
  }
  PendingOperation& pending = *queue_.emplace_back(&table_.Add(id));
  pending.operation = {.sequence = SequenceOf(issue),
                       .bytes = issue.bytes,
                       .enqueue_ns = call_ns != 0 ? call_ns : issue.host_ns,
                       .communicator = issue.communicator,
                       .batch = batch_,
                       .peer = issue.peer,
                       .function = issue.function,
                       .data_type = issue.data_type,
                       .algorithm = issue.algorithm,
                       .protocol = issue.protocol,
                       .in_graph = issue.in_graph};
  pending.serial = issued_++;
  pending.plan = plan_;
  // An operation is announced after its launch, except in a graph.
  pending.earliest_host_ns = call_ns != 0 ? call_ns : previous_plan_host_ns_;
  if (issue.in_graph) pending.earliest_host_ns = plan_host_ns_;
  pending.last_event_host_ns = issue.host_ns;
  pending.expected_channels = issue.channel_count;
  pending.expects_stamps =
      mode_.kernel_events && !(issue.symmetric && (issue.in_graph || !first_of_plan));

  pending.hazard = std::exchange(hazard_, Hazard::kNone);
  // Up to NCCL 2.30, replays are not counted once the communicator has been used outside a graph.
  if (issue.in_graph && last_call_was_eager_ && mode_.abi <= 6)
    pending.hazard = Hazard::kNotCounted;
  pending.broadcasts_before = std::exchange(broadcast_calls_, 0);
  broadcasts_are_seen_ |= issue.function == Function::kBroadcast;
  return pending;
}

void OperationQueue::Add(PendingOperation& pending, const StampEvent& event, int64_t now_ns) {
  if (pending.released) return;
  if (pending.stamps.empty()) pending.first_stamp_host_ns = now_ns;
  if (!(event.is_end ? AddEnds(pending, event.stamps) : AddStarts(pending, event.stamps))) return;
  if (pending.all_channels_ended()) newest_ended_ = std::max(newest_ended_, pending.serial);
  pending.last_event_host_ns = now_ns;
  if (issued_ - pending.serial > kQueuedBehindToOverwrite) {
    pending.may_be_overwritten = true;
    overwritable_below_ = std::max(overwritable_below_, pending.serial + 1);
  }
}

// From NCCL 2.29.2 a Broadcast has no events. In 2.31 each one shifts its channels; before that,
// those that are grouped or replayed do.
Hazard OperationQueue::HazardOfBroadcasts(const PendingOperation& pending) const {
  if (broadcasts_are_seen_) return Hazard::kNone;
  if (mode_.abi >= 7 && pending.broadcasts_before > 0) return Hazard::kLikely;
  return pending.broadcasts_before > 1 || broadcast_was_captured_ ? Hazard::kPossible
                                                                  : Hazard::kNone;
}

OperationQueue::Finished OperationQueue::NewestFinished(int64_t quiet_since_ns) const {
  for (const PendingOperation& pending : std::views::reverse(operations())) {
    if (pending.ended_channels == 0 || pending.has_open_channel() ||
        pending.last_event_host_ns > quiet_since_ns) {
      continue;
    }
    if (judge_.all_shifted()) return {pending.plan, INT64_MAX};
    const int64_t start_ns = judge_.PlausibleStartNs(pending, /*ended=*/true);
    if (start_ns != 0) return {pending.plan, start_ns};
  }
  return {};
}

bool OperationQueue::IsOver(const PendingOperation& pending, int64_t quiet_since_ns,
                            std::optional<Finished>& newest) const {
  if (!pending.expects_stamps || pending.all_channels_ended()) return true;
  // NCCL may announce more channels than it reports, or no number at all.
  if (pending.ended_channels > 0 && !pending.has_open_channel() &&
      pending.last_event_host_ns <= quiet_since_ns &&
      (judge_.all_shifted() || judge_.PlausibleStartNs(pending, /*ended=*/true) != 0)) {
    return true;
  }
  if (!newest) newest = NewestFinished(quiet_since_ns);
  return newest->plan > pending.plan && newest->start_ns > LatestStampNs(pending) + kDistinctNs;
}

// True while what comes next may still change the verdict.
bool OperationQueue::IsHeld(const PendingOperation& pending, int64_t now_ns) const {
  const int64_t age_ns = now_ns - pending.last_event_host_ns;
  const bool successors_seen =
      newest_ended_ >= std::min(pending.serial + kOperationsToShowOverwrite, issued_ - 1);
  return (pending.unmatched_calls > 0 && age_ns < kCallToIssueNs) ||
         (pending.may_be_overwritten && !successors_seen && age_ns < kLongestOverwriteHoldNs) ||
         MayEndInAbort(pending, now_ns);
}

void OperationQueue::Hand(PendingOperation& pending, const Receiver& receiver) {
  pending.hazard = std::max(pending.hazard, HazardOfBroadcasts(pending));
  if (IsPointToPoint(pending.operation.function) && pending.ended_channels > 0 &&
      pending.ended_channels < pending.expected_channels && mode_.abi >= 5) {
    pending.hazard = std::max(pending.hazard, Hazard::kPossible);
  }
  judge_.Judge(pending);
  pending.released = true;
  receiver(pending);
}

void OperationQueue::PopReleased() {
  while (!queue_.empty() && queue_.front()->released) {
    table_.Remove(*queue_.front());
    queue_.pop_front();
  }
}

// The operations of one kernel may finish in any order, but no kernel passes an earlier one.
void OperationQueue::ReleaseWhile(int64_t quiet_since_ns,
                                  const std::function<bool(const PendingOperation&)>& ready,
                                  const Receiver& receiver) {
  std::optional<Finished> newest;
  uint64_t blocked_plan = UINT64_MAX;
  for (PendingOperation& pending : operations()) {
    if (pending.plan > blocked_plan) break;
    if (pending.released) continue;
    if (ready(pending) && IsOver(pending, quiet_since_ns, newest)) {
      Hand(pending, receiver);
    } else {
      blocked_plan = pending.plan;
    }
  }
  PopReleased();
}

void OperationQueue::MarkOverwritten() {
  if (!queue_.empty() && queue_.front()->serial < overwritable_below_)
    judge_.MarkOverwritten(queue_);
}

void OperationQueue::Release(int64_t now_ns, const Receiver& receiver) {
  MarkOverwritten();
  ReleaseWhile(
      now_ns - kQuietNs, [&](const PendingOperation& pending) { return !IsHeld(pending, now_ns); },
      receiver);
}

void OperationQueue::ReleaseAtEnd(int64_t now_ns, const Receiver& receiver) {
  MarkOverwritten();
  std::optional<Finished> newest;
  const bool work_is_left = std::ranges::any_of(operations(), [&](const PendingOperation& pending) {
    return !pending.released && !IsOver(pending, INT64_MAX, newest);
  });
  for (const PendingOperation& pending : operations()) {
    if (work_is_left && !pending.released && MayEndInAbort(pending, now_ns)) {
      aborted_from_ = std::min(aborted_from_, pending.serial);
    }
  }
  ReleaseWhile(
      INT64_MAX, [&](const PendingOperation& pending) { return pending.serial < aborted_from_; },
      receiver);
}

bool OperationQueue::ReleaseOldest(const Receiver& receiver) {
  if (queue_.empty()) return false;
  const PendingOperation& oldest = *queue_.front();
  if (oldest.has_open_channel() && newest_ended_ <= oldest.serial) return false;
  Hand(*queue_.front(), receiver);
  PopReleased();
  return true;
}

void OperationQueue::ListUnfinished(size_t most, std::vector<Operation>& out) const {
  for (const PendingOperation& pending : operations()) {
    const bool finished = !pending.expects_stamps ||
                          (pending.all_channels_ended() && pending.serial < aborted_from_ &&
                           judge_.PlausibleStartNs(pending, /*ended=*/true) != 0);
    if (pending.released || finished) continue;
    if (most-- == 0) return;
    Operation& operation = out.emplace_back(pending.operation);
    operation.start_ns = judge_.PlausibleStartNs(pending, /*ended=*/false);
    operation.timing = operation.start_ns != 0 ? Timing::kStarted : Timing::kEnqueued;
  }
}

}  // namespace laggard::plugin
