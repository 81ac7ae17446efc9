#include "plugin/nccl/stamp_judge.h"

#include <algorithm>
#include <limits>
#include <ranges>

namespace laggard::plugin {
namespace {

constexpr int64_t kNever = std::numeric_limits<int64_t>::max();

// Two ticks of the coarsest GPU clock.
constexpr int64_t kTickSlackNs = 2048;

// An operation cannot end before it was called for. After a hazard, any such stamp proves a shift.
// Otherwise it takes a wide margin or a streak, since a shift blinds the channel for good.
constexpr int64_t kEarlyNs = kMillisecondNs;
constexpr int64_t kFarTooEarlyNs = 250 * kMillisecondNs;
constexpr uint32_t kStreakToDistrust = 8;
constexpr uint32_t kStreakToShift = 256;

constexpr uint64_t kSuspectOperations = 256;
// When all channels shift alike, it shows only once the job has waited for its GPU.
constexpr uint64_t kProbationOperations = 128;

// How long before the operation was called for it would have ended.
int64_t EarlyNs(const PendingOperation& pending, int64_t end_ns) {
  return pending.earliest_host_ns - (end_ns + pending.clock_offset_ns);
}

void Trust(Operation& operation, int64_t start_ns, int64_t end_ns) {
  operation.timing = Timing::kTrusted;
  operation.start_ns = start_ns;
  operation.end_ns = end_ns;
}

}  // namespace

void StampJudge::MarkOverwritten(const std::deque<PendingOperation*>& queue) const {
  struct Later {
    int64_t start_ns = kNever;       // the earliest among later operations
    int64_t plan_start_ns = kNever;  // and among later kernels
    bool overwritten = false;
  };
  std::array<Later, kMostChannels> channels;
  uint64_t plan = 0;
  for (PendingOperation* queued : std::views::reverse(queue)) {
    PendingOperation& pending = *queued;
    if (pending.stamps.empty()) continue;
    if (pending.plan != plan) {
      for (Later& later : channels) later.plan_start_ns = later.start_ns;
      plan = pending.plan;
    }
    for (ChannelStamps& stamps : pending.stamps) {
      if (stamps.start_ns == 0 || IsShifted(stamps.channel)) continue;
      Later& later = channels[stamps.channel];
      // Only the end of a run of overwritten stamps shows, so all before it are doubted too.
      later.overwritten =
          pending.may_be_overwritten && (later.overwritten || stamps.start_ns > later.start_ns ||
                                         stamps.end_ns - kTickSlackNs > later.plan_start_ns);
      stamps.overwritten |= later.overwritten;
      later.start_ns = std::min(later.start_ns, stamps.start_ns);
    }
  }
}

void StampJudge::NoteHazard(const PendingOperation& pending) {
  if (pending.hazard == Hazard::kNone) return;
  suspect_until_ = pending.serial + kSuspectOperations;
  // After the first time, the channels that it shifts are known.
  if (pending.hazard == Hazard::kThisPlan && distrusted_plan_ == 0) distrusted_plan_ = pending.plan;
  if (pending.hazard == Hazard::kLikely && distrust_until_ == 0) {
    distrust_until_ = pending.serial + kProbationOperations;
  }
}

bool StampJudge::RunsBackwards(const PendingOperation& pending, const ChannelStamps& stamps) const {
  const Channel& channel = channels_[stamps.channel];
  return !IsShifted(stamps.channel) && channel.plan != pending.plan && stamps.start_ns != 0 &&
         stamps.start_ns < channel.start_ns;
}

StampJudge::Verdict StampJudge::Check(const PendingOperation& pending,
                                      const ChannelStamps& stamps) {
  if (IsShifted(stamps.channel) || stamps.start_ns == 0 || stamps.end_ns == 0 ||
      pending.hazard == Hazard::kNotCounted) {
    return Verdict::kShifted;
  }
  if (stamps.overwritten || stamps.end_ns < stamps.start_ns) return Verdict::kBad;

  Channel& channel = channels_[stamps.channel];
  const bool backwards = RunsBackwards(pending, stamps);
  const bool repeats = channel.plan != pending.plan && stamps.start_ns == channel.start_ns &&
                       stamps.end_ns == channel.end_ns;
  channel = {stamps.start_ns, stamps.end_ns, pending.plan, channel.early_streak};
  if (backwards) return Verdict::kBad;
  if (repeats) return Verdict::kShifted;
  if (stamps.start_ns + kTickSlackNs < earlier_plans_end_ns_) {
    const bool wholly_past = stamps.end_ns <= earlier_plans_end_ns_ + kTickSlackNs;
    return wholly_past || IsSuspect(pending) ? Verdict::kShifted : Verdict::kBad;
  }
  return CheckAgainstCall(pending, stamps);
}

StampJudge::Verdict StampJudge::CheckAgainstCall(const PendingOperation& pending,
                                                 const ChannelStamps& stamps) {
  uint32_t& streak = channels_[stamps.channel].early_streak;
  const int64_t early_ns = EarlyNs(pending, stamps.end_ns);
  streak = early_ns > kEarlyNs ? streak + 1 : 0;
  if (streak == 0) return Verdict::kGood;
  if (IsSuspect(pending) || streak >= kStreakToShift) return Verdict::kShifted;
  return early_ns > kFarTooEarlyNs || streak >= kStreakToDistrust ? Verdict::kBad : Verdict::kGood;
}

// Nearly all operations pass every check on every channel, which their extremes show at less cost.
bool StampJudge::TrustIfPlain(PendingOperation& pending) {
  if (any_shifted() || IsSuspect(pending) || IsOnProbation(pending) || pending.stamps.empty() ||
      pending.has_open_channel() || pending.may_be_overwritten) {
    return false;
  }
  int64_t start_ns = kNever;
  int64_t first_end_ns = kNever;
  int64_t end_ns = 0;
  for (const ChannelStamps& stamps : pending.stamps) {
    if (stamps.end_ns < stamps.start_ns || stamps.start_ns <= channels_[stamps.channel].start_ns) {
      return false;
    }
    start_ns = std::min(start_ns, stamps.start_ns);
    first_end_ns = std::min(first_end_ns, stamps.end_ns);
    end_ns = std::max(end_ns, stamps.end_ns);
  }
  if (start_ns + kTickSlackNs < earlier_plans_end_ns_ ||
      EarlyNs(pending, first_end_ns) > kEarlyNs) {
    return false;
  }
  for (const ChannelStamps& stamps : pending.stamps) {
    channels_[stamps.channel] = {stamps.start_ns, stamps.end_ns, plan_};
  }
  used_ |= pending.started_channels;
  latest_end_ns_ = std::max(latest_end_ns_, end_ns);
  Trust(pending.operation, start_ns, end_ns);
  return true;
}

void StampJudge::Judge(PendingOperation& pending) {
  NoteHazard(pending);
  if (pending.plan != plan_) {
    plan_ = pending.plan;
    earlier_plans_end_ns_ = latest_end_ns_;
  }
  if (TrustIfPlain(pending)) return;
  const bool backwards = std::ranges::any_of(
      pending.stamps, [&](const ChannelStamps& stamps) { return RunsBackwards(pending, stamps); });

  uint64_t good = 0;
  int64_t last_start_ns = 0;
  for (const ChannelStamps& stamps : pending.stamps) {
    if (!stamps.ended) continue;
    const uint64_t bit = uint64_t{1} << stamps.channel;
    used_ |= bit;
    const Verdict verdict = Check(pending, stamps);
    // A shift never runs backwards, so then it may be the earlier stamps that were wrong.
    if (verdict == Verdict::kShifted && !backwards) shifted_ |= bit;
    if (verdict != Verdict::kGood) continue;
    good |= bit;
    last_start_ns = std::max(last_start_ns, stamps.start_ns);
  }

  Operation& operation = pending.operation;
  if (good == 0) {
    operation.timing = pending.ended_channels == 0 ? Timing::kUntimed : Timing::kDistrusted;
    if (backwards) earlier_plans_end_ns_ = latest_end_ns_ = 0;
    return;
  }
  int64_t start_ns = kNever;
  int64_t end_ns = 0;
  for (const ChannelStamps& stamps : pending.stamps) {
    if ((good >> stamps.channel & 1) == 0) continue;
    // The first stamps after a shift are those of the work that was not counted.
    if (IsSuspect(pending) && stamps.end_ns < last_start_ns) continue;
    start_ns = std::min(start_ns, stamps.start_ns);
    end_ns = std::max(end_ns, stamps.end_ns);
  }
  latest_end_ns_ = std::max(latest_end_ns_, end_ns);
  if (IsOnProbation(pending)) {
    operation.timing = Timing::kDistrusted;
  } else {
    Trust(operation, start_ns, end_ns);
  }
}

int64_t StampJudge::PlausibleStartNs(const PendingOperation& pending, bool ended) const {
  if (pending.hazard == Hazard::kNotCounted) return 0;
  const int64_t floor_ns = pending.plan == plan_ ? earlier_plans_end_ns_ : latest_end_ns_;
  int64_t start_ns = kNever;
  for (const ChannelStamps& stamps : pending.stamps) {
    if (IsShifted(stamps.channel) || stamps.overwritten || stamps.start_ns == 0 ||
        stamps.start_ns + kTickSlackNs < floor_ns || (ended && !stamps.ended)) {
      continue;
    }
    start_ns = std::min(start_ns, stamps.start_ns);
  }
  return start_ns == kNever ? 0 : start_ns;
}

}  // namespace laggard::plugin
