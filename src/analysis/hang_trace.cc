#include <algorithm>
#include <utility>

#include "analysis/hang.h"
#include "analysis/hang_graph.h"
#include "analysis/hang_patience.h"
#include "analysis/statistics.h"
#include "base/hash.h"

namespace laggard {
namespace {

using State = HangOrigin::State;

// Waiting ranks spin, and the plugin writes, so work is what goes well beyond theirs.
constexpr double kBusyExtraCores = 0.5;
constexpr double kBusyIoBytesPerS = 256 * 1024;
constexpr double kBusyIoRatio = 4;

bool IsBusy(const IdleUsage& own, const IdleUsage& waiting) {
  return own.cores.value_or(0) >= waiting.cores.value_or(1) + kBusyExtraCores ||
         own.io_bytes_per_s.value_or(0) >=
             std::max(kBusyIoBytesPerS, kBusyIoRatio * waiting.io_bytes_per_s.value_or(0));
}

// The places in `holders` of those whose call differs from the others'.
std::vector<size_t> DifferingCalls(const Meeting& meeting) {
  const auto all = [&](auto has) {
    return std::ranges::all_of(meeting.holders, has, &Meeting::Holder::operation);
  };
  if (!all([](const Operation& own) { return own.function != Function::kUnknown; })) return {};
  // The parts of an all-to-all may have any size, and only a root holds a whole Gather or Scatter.
  const bool sized = all([](const Operation& own) {
    return own.bytes != 0 && own.function != Function::kAllToAll &&
           own.function != Function::kGather && own.function != Function::kScatter &&
           own.sequence != kUnknownSequence;
  });
  const bool typed = all([](const Operation& own) {
    return own.data_type != DataType::kUnknown && !IsPointToPoint(own.function);
  });
  const bool rooted = all([](const Operation& own) {
    return own.peer >= 0 &&
           (own.function == Function::kBroadcast || own.function == Function::kReduce);
  });
  std::vector<uint64_t> calls;
  for (const Meeting::Holder& holder : meeting.holders) {
    const Operation& own = holder.operation;
    uint64_t call = IsPointToPoint(own.function) ? 0 : static_cast<uint64_t>(own.function);
    call = HashCombine(call, sized ? own.bytes : 0);
    call = HashCombine(call, typed ? static_cast<uint64_t>(own.data_type) : 0);
    calls.push_back(HashCombine(call, rooted ? own.peer : 0));
  }
  return Dissenters(calls);
}

// The graph has a node for each rank, then one for each meeting. A rank waits for its meetings, and
// a meeting for the ranks that are missing from it, so the edges are few however large the group.
class Tracer {
 public:
  Tracer(const ConnectedRanks& job, std::optional<int64_t> now_ns)
      : job_(job),
        waits_(FindWaits(job)),
        patience_(job, waits_, now_ns),
        graph_(job.ranks.size() + waits_.meetings.size()),
        differing_(waits_.meetings.size()) {}

  std::optional<Hang> Trace() && {
    for (size_t meeting = 0; meeting < waits_.meetings.size(); ++meeting) LinkMeeting(meeting);
    for (size_t rank = 0; rank < job_.ranks.size(); ++rank) LinkRank(rank);
    std::vector<size_t> starts;
    starts.reserve(overdue_.size());
    for (const Overdue& overdue : overdue_) starts.push_back(overdue.rank);
    if (starts.empty()) return std::nullopt;
    const std::vector<bool> awaited = Reachable(graph_, std::move(starts));
    reversed_ = Reversed(graph_);

    std::vector<size_t> stuck;
    for (const std::vector<size_t>& end : DeadEnds(graph_)) {
      const auto moves = [&](size_t node) { return IsRank(node) && patience_.IsMoving(node); };
      if (!awaited[end.front()] || (!is_over_ && std::ranges::any_of(end, moves))) continue;
      if (Explain(end)) stuck.insert(stuck.end(), end.begin(), end.end());
    }
    if (stuck.empty()) return std::nullopt;
    const std::vector<bool> held_up = Reachable(reversed_, std::move(stuck));
    ListVictims(held_up);
    NoteTimes(held_up);
    NoteUsage();
    std::ranges::stable_sort(hang_.origins, {}, &HangOrigin::state);
    return std::move(hang_);
  }

 private:
  struct Overdue {
    size_t rank = 0;
    const Wait* wait = nullptr;
  };

  bool IsRank(size_t node) const { return node < job_.ranks.size(); }
  size_t NodeOf(size_t meeting) const { return job_.ranks.size() + meeting; }
  const Meeting& MeetingAt(size_t node) const { return waits_.meetings[node - job_.ranks.size()]; }
  PlacedOperation Place(const Wait& wait) const {
    return {waits_.meetings[wait.meeting].group, wait.operation};
  }

  void LinkMeeting(size_t index) {
    const Meeting& meeting = waits_.meetings[index];
    std::vector<size_t>& missing = graph_[NodeOf(index)];
    if (meeting.from_other_moments) return;
    if (std::ranges::any_of(meeting.holders, &Meeting::Holder::inside)) {
      differing_[index] = DifferingCalls(meeting);
    }
    for (const size_t place : differing_[index]) missing.push_back(meeting.holders[place].rank);
    if (!missing.empty()) return;
    missing = meeting.absent;
    for (const Meeting::Holder& holder : meeting.holders) {
      if (!holder.inside || patience_.DiedFirst(holder.rank)) missing.push_back(holder.rank);
    }
  }

  // True if the rank cannot go on until something happens elsewhere.
  bool Blocks(const Wait& wait) const {
    const Meeting& meeting = waits_.meetings[wait.meeting];
    return !meeting.from_other_moments &&
           (meeting.passed == 0 || !graph_[NodeOf(wait.meeting)].empty());
  }

  // True if the rank has not finished a collective that all issued and others are done with.
  bool Lags(const Wait& wait) const {
    const Meeting& meeting = waits_.meetings[wait.meeting];
    return meeting.passed > 0 && meeting.absent.empty() && IsSynchronising(wait.operation.function);
  }

  void LinkRank(size_t rank) {
    const RankWaits& own = waits_.ranks[rank];
    if (patience_.DiedFirst(rank)) return;
    // A GPU that fails stops its rank's record of what has finished, and nothing after is a wait.
    if (!own.sees_starts &&
        std::ranges::any_of(own.waits, [&](const Wait& wait) { return Lags(wait); })) {
      return;
    }
    for (const Wait& wait : own.waits) {
      if (wait.inside && Blocks(wait)) Link(rank, wait);
    }
    if (own.sees_starts && !graph_[rank].empty()) return;
    for (const Wait& wait : own.waits) {
      if (wait.inside) continue;
      const Meeting& meeting = waits_.meetings[wait.meeting];
      if (own.sees_starts) {
        // With no start stamp, the first operation that someone never issued is where it stands;
        // but if others are in an earlier one, it is this rank's GPU that has not come.
        if (!meeting.absent.empty()) return Link(rank, wait);
        if (std::ranges::any_of(meeting.holders, &Meeting::Holder::inside)) return;
      } else if (!meeting.from_other_moments &&
                 std::ranges::any_of(meeting.absent, [&](size_t other) {
                   return waits_.ranks[other].waits.empty();
                 })) {
        Link(rank, wait);  // any operation may be under way on a stream of its own
      }
    }
  }

  void Link(size_t rank, const Wait& wait) {
    graph_[rank].push_back(NodeOf(wait.meeting));
    if (patience_.IsOverdue(rank, wait)) {
      overdue_.push_back({rank, &wait});
      is_over_ |= wait.abandoned;
    } else if (patience_.GaveUp(rank, wait)) {
      overdue_.push_back({rank, &wait});
      is_over_ = true;
    }
  }

  // Adds the origins in one dead end. Returns false if it is no fault.
  bool Explain(const std::vector<size_t>& end) {
    if (end.size() > 1) {
      ExplainCircle(end);
    } else if (IsRank(end.front())) {
      ExplainRank(end.front());
    } else {
      return ExplainMeeting(MeetingAt(end.front()));
    }
    return true;
  }

  // No rank that was seen is missing from it.
  bool ExplainMeeting(const Meeting& meeting) {
    const auto moves = [&](const Meeting::Holder& holder) {
      return patience_.IsMoving(holder.rank);
    };
    if (!is_over_ && std::ranges::any_of(meeting.holders, moves)) return false;
    if (meeting.unseen > 0) {
      hang_.awaits_unseen = {meeting.group, meeting.holders.front().operation};
      return true;
    }
    for (const Meeting::Holder& holder : meeting.holders) {
      const PlacedOperation own{meeting.group, holder.operation};
      hang_.origins.push_back({holder.rank, State::kInside, own, own});
    }
    return true;
  }

  // Of the meetings that wait for the rank, the one that most ranks are in.
  const Meeting& AwaitingMeeting(size_t rank) const {
    return MeetingAt(*std::ranges::max_element(
        reversed_[rank], {}, [&](size_t node) { return reversed_[node].size(); }));
  }

  // The operation of a meeting as a rank other than this one issued it.
  static PlacedOperation AsOthersIssued(const Meeting& meeting, size_t rank,
                                        const std::vector<size_t>& avoided_places = {}) {
    const Meeting::Holder* chosen = &meeting.holders.front();
    for (size_t place = 0; place < meeting.holders.size(); ++place) {
      if (meeting.holders[place].rank == rank) continue;
      chosen = &meeting.holders[place];
      if (!std::ranges::binary_search(avoided_places, place)) break;
    }
    return {meeting.group, chosen->operation};
  }

  void ExplainRank(size_t rank) {
    const Meeting& meeting = AwaitingMeeting(rank);
    HangOrigin origin{.rank = rank, .awaited = AsOthersIssued(meeting, rank)};
    const std::vector<Wait>& own = waits_.ranks[rank].waits;
    const auto lag = std::ranges::find_if(own, [&](const Wait& wait) { return Lags(wait); });
    if (lag != own.end() && (lag->inside || !waits_.ranks[rank].sees_starts)) {
      origin.own = Place(*lag);
    }
    if (patience_.IsSilent(rank)) {
      origin.state = job_.ranks[rank].process->life()->exited ? State::kExited : State::kSilent;
    } else if (std::ranges::find(meeting.absent, rank) != meeting.absent.end()) {
      origin.state = LeftEarly(rank, meeting) ? State::kLeft : State::kNeverIssued;
    } else {
      origin.state = origin.own ? State::kLagging : State::kNotStarted;
    }
    hang_.origins.push_back(origin);
  }

  // True if the rank had ended the communicator while the others were still to wait for long.
  bool LeftEarly(size_t rank, const Meeting& meeting) const {
    for (const auto& [number, member] : meeting.group->members) {
      if (member.rank != rank || !member.progress->end()) continue;
      return member.progress->end()->idle_ns < kShortestHangNs &&
             waits_.ranks[meeting.holders.front().rank].idle_ns >= 2 * kShortestHangNs;
    }
    return false;
  }

  // Ranks that wait for each other have made different calls, or the same in another order.
  void ExplainCircle(const std::vector<size_t>& end) {
    const auto first_meeting = std::ranges::find_if(end, [&](size_t n) { return !IsRank(n); });
    const std::vector<size_t> ranks(end.begin(), first_meeting);
    bool explained = false;
    for (auto node = first_meeting; node != end.end(); ++node) {
      const Meeting& meeting = MeetingAt(*node);
      const std::vector<size_t>& places = differing_[*node - job_.ranks.size()];
      for (const size_t place : places) {
        const Meeting::Holder& holder = meeting.holders[place];
        hang_.origins.push_back({holder.rank, State::kDiffers,
                                 AsOthersIssued(meeting, holder.rank, places),
                                 PlacedOperation{meeting.group, holder.operation}});
        hang_.no_majority |= places.size() == meeting.holders.size();
        explained = true;
      }
    }
    if (explained) return;
    std::vector<uint64_t> meetings;
    meetings.reserve(ranks.size());
    for (const size_t rank : ranks) meetings.push_back(graph_[rank].front());
    std::vector<size_t> places = Dissenters(meetings);
    if (places.empty()) places = Dissenters({ranks.begin(), ranks.end()});
    hang_.no_majority |= places.size() == ranks.size();
    for (const size_t place : places) {
      const size_t rank = ranks[place];
      const auto wait = std::ranges::find(waits_.ranks[rank].waits,
                                          meetings[place] - job_.ranks.size(), &Wait::meeting);
      hang_.origins.push_back(
          {rank, State::kDiffers, AsOthersIssued(AwaitingMeeting(rank), rank), Place(*wait)});
    }
  }

  void ListVictims(const std::vector<bool>& held_up) {
    // A rank that is inside with the others is no origin when a more telling one was found.
    const auto is_inside = [](const HangOrigin& origin) { return origin.state == State::kInside; };
    if (!std::ranges::all_of(hang_.origins, is_inside)) std::erase_if(hang_.origins, is_inside);
    std::vector<bool> is_origin(job_.ranks.size());
    std::erase_if(hang_.origins, [&](const HangOrigin& origin) {
      const bool is_repeat = is_origin[origin.rank];
      is_origin[origin.rank] = true;
      return is_repeat;
    });
    std::vector<bool> needs_origin(graph_.size());
    for (const HangOrigin& origin : hang_.origins) {
      for (const size_t node : reversed_[origin.rank]) needs_origin[node] = true;
    }
    for (size_t rank = 0; rank < job_.ranks.size(); ++rank) {
      if (!held_up[rank] || is_origin[rank]) continue;
      hang_.victims.push_back(rank);
      if (std::ranges::none_of(graph_[rank], [&](size_t node) {
            return needs_origin[node] || MeetingAt(node).unseen > 0;
          })) {
        hang_.indirect_victims.push_back(rank);
      }
    }
  }

  void NoteTimes(const std::vector<bool>& held_up) {
    std::vector<int64_t> starts_ns;
    for (const Overdue& overdue : overdue_) {
      if (!held_up[overdue.rank]) continue;
      if (overdue.wait->since_ns != 0) starts_ns.push_back(overdue.wait->since_ns);
      if (job_.ranks[overdue.rank].process->is_dump()) continue;
      hang_.waited_ns = std::max(hang_.waited_ns.value_or(0), overdue.wait->waited_ns);
    }
    if (!starts_ns.empty()) hang_.start_ns = MedianInPlace(starts_ns);
    hang_.ended_at_once = hang_.waited_ns && *hang_.waited_ns < kShortestHangNs;
  }

  void NoteUsage() {
    std::vector<double> cores;
    std::vector<double> io_bytes_per_s;
    for (const size_t rank : hang_.victims) {
      const IdleUsage usage = job_.ranks[rank].process->Usage();
      if (usage.cores) cores.push_back(*usage.cores);
      if (usage.io_bytes_per_s) io_bytes_per_s.push_back(*usage.io_bytes_per_s);
    }
    if (!cores.empty()) hang_.victim_usage.cores = MedianInPlace(cores);
    if (!io_bytes_per_s.empty()) hang_.victim_usage.io_bytes_per_s = MedianInPlace(io_bytes_per_s);
    for (HangOrigin& origin : hang_.origins) {
      origin.usage = job_.ranks[origin.rank].process->Usage();
      if (origin.state == State::kNeverIssued && IsBusy(origin.usage, hang_.victim_usage)) {
        origin.state = State::kBusy;
      }
    }
  }

  const ConnectedRanks& job_;
  const Waits waits_;
  const Patience patience_;
  WaitGraph graph_;
  WaitGraph reversed_;
  std::vector<std::vector<size_t>> differing_;  // for each meeting, DifferingCalls
  std::vector<Overdue> overdue_;
  // A wait that was given up can no longer end, whatever the others did afterwards.
  bool is_over_ = false;
  Hang hang_;
};

}  // namespace

std::optional<Hang> TraceHang(const ConnectedRanks& job, std::optional<int64_t> now_ns) {
  return Tracer(job, now_ns).Trace();
}

}  // namespace laggard
