#include "analysis/hang_waits.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

namespace laggard {
namespace {

// More than hosts' clocks differ, and more than a killed process loses of its recording.
constexpr int64_t kOutdatedNs = 30 * kSecondNs;

using Member = ConnectedRanks::Member;
// The communicator, the series within it, the sender, the receiver and the number.
using MeetingKey = std::tuple<uint64_t, Function, int32_t, int32_t, uint64_t>;

Function Counterpart(Function function) {
  if (!IsPointToPoint(function)) return function;
  return function == Function::kSend ? Function::kRecv : Function::kSend;
}

class WaitFinder {
 public:
  explicit WaitFinder(const ConnectedRanks& job) : job_(job) {
    found_.ranks.resize(job.ranks.size());
  }

  Waits Find() && {
    for (size_t rank = 0; rank < job_.ranks.size(); ++rank) AddUnfinished(rank);
    PresumeUnfinished();
    for (size_t rank = 0; rank < job_.ranks.size(); ++rank) JoinMeetings(rank);
    for (Meeting& meeting : found_.meetings) PlaceOtherMembers(meeting);
    return std::move(found_);
  }

 private:
  // Null for an operation of another GPU, or one for which no other rank can be waited.
  const CommunicatorProgress* ProgressOf(size_t rank, const Operation& operation) const {
    const auto& communicators = job_.ranks[rank].process->communicators();
    if (operation.communicator >= communicators.size()) return nullptr;
    const auto& progress = communicators[operation.communicator];
    if (!progress || progress->communicator().device != job_.ranks[rank].device_index) {
      return nullptr;
    }
    const Communicator& communicator = progress->communicator();
    const bool can_wait =
        IsPointToPoint(operation.function)
            ? operation.peer >= 0 && operation.peer != communicator.rank
            : operation.function != Function::kSendRecv && operation.sequence != kUnknownSequence;
    return can_wait && communicator.size > 1 ? &*progress : nullptr;
  }

  MeetingKey KeyOf(size_t rank, const Operation& operation) const {
    const Communicator& own = ProgressOf(rank, operation)->communicator();
    if (operation.function == Function::kSend) {
      return {own.id, Function::kSend, own.rank, operation.peer, operation.sequence};
    }
    if (operation.function == Function::kRecv) {
      return {own.id, Function::kSend, operation.peer, own.rank, operation.sequence};
    }
    const Function series = own.sequence_spans_functions ? Function::kUnknown : operation.function;
    return {own.id, series, -1, -1, operation.sequence};
  }

  // The members, among those seen, that take part in the operation.
  std::vector<const Member*> Partners(size_t rank, const Operation& operation) const {
    const auto& members = job_.groups.at(ProgressOf(rank, operation)->communicator().id).members;
    std::vector<const Member*> partners;
    if (!IsPointToPoint(operation.function)) {
      for (const auto& [number, member] : members) {
        if (member.rank != rank) partners.push_back(&member);
      }
    } else if (const auto peer = members.find(operation.peer); peer != members.end()) {
      partners.push_back(&peer->second);
    }
    return partners;
  }

  bool HasIssued(const Member& partner, size_t rank, const Operation& operation) const {
    const int32_t own_number = ProgressOf(rank, operation)->communicator().rank;
    return operation.sequence <
           partner.progress->Issued(Counterpart(operation.function), own_number);
  }

  // True if the job went on with the partner after its recording or dump ends.
  bool IsOutdated(const Member& partner, size_t rank, const Operation& operation) const {
    const ProcessProgress& process = *job_.ranks[partner.rank].process;
    if (!process.life()) return true;
    if (process.life()->exited) return false;
    const bool ended_long_before =
        process.life()->host_ns + kOutdatedNs < job_.ranks[rank].device().ProgressNs();
    if (IsPointToPoint(operation.function)) {
      Operation earlier = operation;
      earlier.sequence -= std::min<uint64_t>(earlier.sequence, 1);
      return !process.is_dump() && ended_long_before && !HasIssued(partner, rank, earlier);
    }
    const uint64_t issued = partner.progress->Issued(operation.function, -1);
    if (issued >= ProgressOf(rank, operation)->Synchronised(operation.function)) return false;
    return process.is_dump() ? issued > 0 : ended_long_before;
  }

  // A rank that ended in good order, and loses records, more likely lost one than skipped a call.
  bool MayHaveLostIt(const Member& partner) const {
    const ProcessProgress& process = *job_.ranks[partner.rank].process;
    return process.life() && process.life()->exited && process.MayLackLatest();
  }

  // For operations that the input does not show as unfinished: the missing call is the only proof.
  bool SomeoneNeverIssued(size_t rank, const Operation& operation) {
    const auto [known, is_new] = never_issued_.emplace(KeyOf(rank, operation), false);
    if (is_new) {
      known->second = std::ranges::any_of(Partners(rank, operation), [&](const Member* partner) {
        return !HasIssued(*partner, rank, operation) && !IsOutdated(*partner, rank, operation) &&
               !MayHaveLostIt(*partner);
      });
    }
    return known->second;
  }

  void AddWait(size_t rank, const Operation& operation) {
    if (!held_.emplace(KeyOf(rank, operation), rank).second) return;
    const int64_t progress_ns = job_.ranks[rank].device().ProgressNs();
    Wait wait{.operation = operation, .since_ns = progress_ns};
    wait.waited_ns = found_.ranks[rank].idle_ns;
    if (const auto& end = ProgressOf(rank, operation)->end()) {
      // A rank that left at once and went on elsewhere, as when a job shrinks, waits no more.
      if (progress_ns > end->host_ns && end->idle_ns < kShortestHangNs) return;
      wait.abandoned = true;
      wait.waited_ns = end->idle_ns;
      wait.since_ns = end->host_ns - end->idle_ns;
    }
    found_.ranks[rank].waits.push_back(wait);
  }

  void AddUnfinished(size_t rank) {
    const ProcessProgress& process = *job_.ranks[rank].process;
    if (!process.life()) return;
    const DeviceProgress& device = job_.ranks[rank].device();
    RankWaits& own = found_.ranks[rank];
    own.sees_starts = process.process().kernel_events && !process.is_dump();
    if (!process.is_dump() && device.ProgressNs() != 0) {
      own.idle_ns = std::max<int64_t>(0, process.life()->host_ns - device.ProgressNs());
    }
    for (const Operation& operation : process.life()->unfinished) {
      const CommunicatorProgress* progress = ProgressOf(rank, operation);
      if (progress != nullptr && !progress->Overtaken(operation)) AddWait(rank, operation);
    }
    if (!process.is_dump() && device.last_long_operation) {
      AddIfCutShort(rank, *device.last_long_operation);
    }
  }

  // An operation cannot have finished without a rank that it needs: an abort ended it.
  void AddIfCutShort(size_t rank, Operation operation) {
    const DeviceProgress& device = job_.ranks[rank].device();
    const CommunicatorProgress* progress = ProgressOf(rank, operation);
    if (progress == nullptr ||
        !(IsSynchronising(operation.function) || operation.function == Function::kRecv)) {
      return;
    }
    const int64_t end_ns = operation.end_ns + device.host_minus_device_ns;
    if ((!progress->end() && device.last_issue_ns > end_ns) ||
        !SomeoneNeverIssued(rank, operation) ||
        !held_.emplace(KeyOf(rank, operation), rank).second) {
      return;
    }
    const int64_t waited_ns = operation.end_ns - operation.start_ns;
    operation.timing = Timing::kStarted;
    found_.ranks[rank].waits.push_back({.operation = operation,
                                        .since_ns = end_ns - waited_ns,
                                        .waited_ns = waited_ns,
                                        .abandoned = true});
  }

  // Without stamps, issue counts show what cannot have finished: an operation that another rank
  // never issued, whatever is queued behind such an operation, and the partners' halves of those.
  void PresumeUnfinished() {
    std::set<MeetingKey> blocked;
    std::vector<size_t> first_blocked(job_.ranks.size(), SIZE_MAX);
    for (bool changed = true; changed;) {
      changed = false;
      for (size_t rank = 0; rank < job_.ranks.size(); ++rank) {
        const ProcessProgress& process = *job_.ranks[rank].process;
        if (!process.life() || process.is_dump()) continue;
        const std::vector<Operation>& tail = job_.ranks[rank].device().untimed_tail;
        const size_t known = std::min(first_blocked[rank], tail.size());
        for (size_t i = 0; i < known; ++i) {
          if (ProgressOf(rank, tail[i]) == nullptr) continue;
          // A Send that has a Recv may be in a buffer already.
          if (first_blocked[rank] < i || SomeoneNeverIssued(rank, tail[i]) ||
              (tail[i].function != Function::kSend && blocked.contains(KeyOf(rank, tail[i])))) {
            first_blocked[rank] = std::min(first_blocked[rank], i);
            blocked.insert(KeyOf(rank, tail[i]));
            Operation operation = tail[i];
            if (operation.timing != Timing::kStarted) operation.timing = Timing::kEnqueued;
            AddWait(rank, operation);
            changed = true;
          }
        }
      }
    }
  }

  void JoinMeetings(size_t rank) {
    RankWaits& own = found_.ranks[rank];
    std::ranges::stable_sort(own.waits, {},
                             [](const Wait& wait) { return wait.operation.issue_order; });
    for (Wait& wait : own.waits) {
      const Operation& oldest = own.waits.front().operation;
      wait.inside =
          wait.operation.timing == Timing::kStarted ||
          (!own.sees_starts && (&wait.operation == &oldest ||
                                (oldest.batch != 0 && wait.operation.batch == oldest.batch)));
      const MeetingKey key = KeyOf(rank, wait.operation);
      const auto [place, is_new] = meeting_places_.emplace(key, found_.meetings.size());
      if (is_new) found_.meetings.push_back({&job_.groups.at(std::get<0>(key))});
      wait.meeting = place->second;
      found_.meetings[wait.meeting].holders.push_back({rank, wait.operation, wait.inside});
    }
  }

  void PlaceOtherMembers(Meeting& meeting) const {
    const Meeting::Holder& first = meeting.holders.front();
    const std::vector<const Member*> partners = Partners(first.rank, first.operation);
    const auto needed =
        static_cast<size_t>(IsPointToPoint(first.operation.function)
                                ? 1
                                : std::max(meeting.group->communicator->size - 1, 0));
    meeting.unseen = needed - std::min(needed, partners.size());
    for (const Member* partner : partners) {
      if (std::ranges::binary_search(meeting.holders, partner->rank, {}, &Meeting::Holder::rank)) {
        continue;
      }
      if (HasIssued(*partner, first.rank, first.operation)) {
        ++meeting.passed;
      } else if (!IsOutdated(*partner, first.rank, first.operation)) {
        meeting.absent.push_back(partner->rank);
      } else if (job_.ranks[partner->rank].process->is_dump()) {
        meeting.from_other_moments = true;
      } else {
        ++meeting.unseen;
      }
    }
  }

  const ConnectedRanks& job_;
  Waits found_;
  std::set<std::pair<MeetingKey, size_t>> held_;  // with the rank that holds it
  std::map<MeetingKey, bool> never_issued_;
  std::map<MeetingKey, size_t> meeting_places_;
};

}  // namespace

Waits FindWaits(const ConnectedRanks& job) { return WaitFinder(job).Find(); }

}  // namespace laggard
