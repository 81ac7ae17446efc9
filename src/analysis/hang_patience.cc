#include "analysis/hang_patience.h"

#include <algorithm>

namespace laggard {
namespace {

// With a second each to write, read and confirm it, a hang is announced within 15 s.
constexpr int64_t kShortestLiveHangNs = 8 * kSecondNs;
constexpr int64_t kShortestWarmUpHangNs = 60 * kSecondNs;
constexpr int64_t kPausesPerHang = 3;
// A process writes a sign of life every second.
constexpr int64_t kSilenceNs = 2500 * kMillisecondNs;
// A waiting rank not heard of for this long belongs to an attempt that is over.
constexpr int64_t kForgottenNs = 120 * kSecondNs;
constexpr uint64_t kFewOperations = 8;
constexpr uint64_t kFirstStepOperations = 100;

}  // namespace

Patience::Patience(const ConnectedRanks& job, const Waits& waits, std::optional<int64_t> now_ns)
    : job_(job), waits_(waits), now_ns_(now_ns) {
  int64_t normal_pause_ns = 0;
  int64_t longest_pause_ns = 0;
  for (size_t rank = 0; rank < job.ranks.size(); ++rank) {
    const DeviceProgress& device = job.ranks[rank].device();
    // A host that runs ahead of its GPU pauses for longer than the job does.
    const PauseHistory& pauses =
        device.ends.latest_ns() != 0 && device.untimed_tail.empty() ? device.ends : device.issues;
    normal_pause_ns = std::max(normal_pause_ns, pauses.NormalNs());
    longest_pause_ns = std::max(longest_pause_ns, pauses.LongestNs());
    for (const Wait& wait : waits.ranks[rank].waits) {
      if (wait.waited_ns <= longest_wait_ns_) continue;
      longest_wait_ns_ = wait.waited_ns;
      longest_wait_end_ns_ = wait.since_ns + wait.waited_ns;
    }
  }
  const auto scaled = [](int64_t pause_ns) {
    return std::min(pause_ns, INT64_MAX / kPausesPerHang) * kPausesPerHang;
  };
  limit_ns_ = std::max(now_ns ? kShortestLiveHangNs : kShortestHangNs, scaled(normal_pause_ns));
  warm_up_limit_ns_ = std::max(kShortestWarmUpHangNs, scaled(longest_pause_ns));
}

bool Patience::IsWarmUp(size_t rank, const Wait& wait) const {
  const uint64_t operations = job_.ranks[rank].device().operations;
  if (operations < kFewOperations) return true;
  if (wait.operation.sequence != 0) return false;
  if (operations < kFirstStepOperations) return true;
  return !job_.ranks[rank].process->communicators()[wait.operation.communicator]->was_used();
}

bool Patience::IsOverdue(size_t rank, const Wait& wait) const {
  const ProcessProgress& process = *job_.ranks[rank].process;
  if (process.is_dump()) return true;
  if (now_ns_ && (wait.abandoned || process.life()->exited ||
                  *now_ns_ - process.life()->host_ns > kForgottenNs)) {
    return false;
  }
  return wait.waited_ns >= (IsWarmUp(rank, wait) ? warm_up_limit_ns_ : limit_ns_);
}

bool Patience::GaveUp(size_t rank, const Wait& wait) const {
  const auto left = [&](size_t other) { return job_.ranks[other].process->life()->exited; };
  if (now_ns_ || wait.operation.timing != Timing::kStarted || !(wait.abandoned || left(rank))) {
    return false;
  }
  const Meeting& meeting = waits_.meetings[wait.meeting];
  return !meeting.absent.empty() && meeting.absent.size() < meeting.holders.size() &&
         std::ranges::all_of(
             meeting.absent,
             [&](size_t other) { return waits_.ranks[other].waits.empty() && left(other); });
}

bool Patience::IsMoving(size_t rank) const {
  const ProcessProgress& process = *job_.ranks[rank].process;
  if (process.is_dump() || job_.ranks[rank].device().ProgressNs() == 0) return false;
  return !IsSilent(rank) && waits_.ranks[rank].idle_ns < limit_ns_ / 2;
}

int64_t Patience::SilenceNs(size_t rank) const {
  const ProcessProgress& process = *job_.ranks[rank].process;
  if (!process.life() || process.is_dump()) return 0;
  return std::min(longest_wait_ns_ - waits_.ranks[rank].idle_ns,
                  longest_wait_end_ns_ - process.life()->host_ns);
}

bool Patience::IsSilent(size_t rank) const {
  const int64_t silence_ns = SilenceNs(rank);
  const auto& life = job_.ranks[rank].process->life();
  if (silence_ns < (life && life->exited ? kShortestHangNs : kSilenceNs + job_.news_lag_ns))
    return false;
  // After a long hang, ranks are killed in any order.
  return now_ns_ || silence_ns > longest_wait_ns_ / 2;
}

bool Patience::DiedFirst(size_t rank) const {
  return IsSilent(rank) && waits_.ranks[rank].idle_ns < std::max(limit_ns_, kSilenceNs);
}

}  // namespace laggard
