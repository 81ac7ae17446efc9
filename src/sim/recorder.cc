#include "sim/recorder.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/time.h"
#include "sim/costs.h"

namespace laggard::sim {
namespace {

constexpr int64_t kFirstPid = 10'000;
constexpr int kLongestLoss = 15;   // operations in a row
constexpr int kHangSeconds = 120;  // until the framework gives up
constexpr uint64_t kCheckpointBytesPerSecond = 500 << 20;

SkewedClock Skewed(Noise noise, double most_offset_ns, double most_drift) {
  return {kJobStartNs + static_cast<int64_t>(noise.For(0).Between(-1, 1) * most_offset_ns),
          1 + noise.For(1).Between(-most_drift, most_drift)};
}

// How long after a kernel's end a callback hears of it.
double CallbackLagNs(Noise noise) {
  return kMillisecondNs *
         (noise.Chance(0.01) ? noise.For(0).Between(1, 5) : noise.For(0).Between(0.02, 0.18));
}

}  // namespace

std::string HostName(int host) { return fmt::format("node{:02}", host); }

Process ProcessOf(const JobSpec& spec, int rank) {
  Process process{.host = HostName(HostOf(rank)),
                  .pid = kFirstPid + rank,
                  .job_id = fmt::format("model-{}", spec.seed),
                  .input_kind = "Laggard recording",
                  .kernel_events = spec.capture.stamps != Stamps::kNone,
                  .simulated = true,
                  .stamps_lag = spec.capture.stamps == Stamps::kLagging};
  if (spec.capture.global_ranks) {
    process.global_rank = rank;
    process.world_size = spec.ranks;
  }
  return process;
}

int RankOf(const RankIdentity& identity) {
  return identity.pid ? static_cast<int>(*identity.pid - kFirstPid) : identity.rank.value_or(-1);
}

std::vector<int> RecordedRanks(const JobSpec& spec) {
  std::vector<int> ranks(spec.ranks);
  std::iota(ranks.begin(), ranks.end(), 0);
  const std::vector<int> faulty = FaultyRanks(spec);
  const int missing =
      std::min(spec.capture.missing_ranks, spec.ranks - static_cast<int>(faulty.size()));
  const Noise noise = Noise(spec.seed).For("missing");
  for (uint64_t draw = 0; std::ssize(ranks) > spec.ranks - missing; ++draw) {
    const int rank = noise.For(draw).Below(spec.ranks);
    if (!std::ranges::binary_search(faulty, rank)) std::erase(ranks, rank);
  }
  return ranks;
}

SkewedClock HostClock(const JobSpec& spec, int rank) {
  return Skewed(Noise(spec.seed).For("host clock").For(HostOf(rank)), 200 * kMillisecondNs, 20e-6);
}

SkewedClock GpuClock(const JobSpec& spec, int rank) {
  return Skewed(Noise(spec.seed).For("GPU clock").For(rank), 5 * kSecondNs, 100e-6);
}

void ShiftHostTimes(Block& block, int64_t by_ns) {
  for (Operation& operation : block.operations) operation.enqueue_ns += by_ns;
  for (ClockPair& clock : block.clocks) clock.host_ns += by_ns;
  for (CommunicatorEnd& end : block.ended) end.host_ns += by_ns;
  if (!block.life) return;
  block.life->host_ns += by_ns;
  for (Operation& operation : block.life->unfinished) operation.enqueue_ns += by_ns;
}

JobRecorder::JobRecorder(const JobSpec& spec) : spec_(spec), run_(spec) {
  for (const int rank : RecordedRanks(spec)) {
    ranks_.push_back({.number = rank,
                      .host_clock = HostClock(spec, rank),
                      .gpu_clock = GpuClock(spec, rank),
                      .noise = Noise(spec.seed).For("capture").For(rank),
                      .block = {.communicators = run_.CommunicatorsOf(rank)}});
  }
}

bool JobRecorder::Advance(const Sink& sink) {
  if (over_) return false;
  if (!run_.Step()) {
    over_ = true;
    run_.hung_members() ? EndInHang(sink) : EndInOrder(sink);
    return true;
  }
  for (Rank& rank : ranks_) {
    for (const TimedOperation& timed : run_.operations(rank.number)) Add(rank, timed);
    const double now_ns = run_.step_end_ns(rank.number);
    if (now_ns != kNever && now_ns - rank.written_ns >= kSecondNs) {
      sink(rank.number, Close(rank, now_ns));
    }
  }
  return true;
}

bool JobRecorder::Loses(Rank& rank, Noise noise) const {
  const Capture& capture = spec_.capture;
  if (!capture.losses_flagged) return noise.Chance(capture.lost_share);
  if (rank.losing == 0 && noise.Chance(capture.lost_share * 2 / (kLongestLoss + 1))) {
    rank.losing = 1 + noise.For(0).Below(kLongestLoss);
  }
  if (rank.losing == 0) return false;
  --rank.losing;
  return true;
}

void JobRecorder::Add(Rank& rank, const TimedOperation& timed) const {
  const Capture& capture = spec_.capture;
  Operation operation = timed.operation;
  const Noise noise = rank.noise.For(operation.issue_order);
  const bool finished = timed.end_ns != kNever;
  rank.latest_ns = std::max(rank.latest_ns, finished ? timed.end_ns : timed.enqueue_ns);
  if (finished && capture.lost_share > 0 && Loses(rank, noise)) {
    if (capture.losses_flagged) {
      ++rank.issued;
      ++rank.lost;
      rank.after_gap = true;
    }
    return;
  }
  operation.issue_order = rank.issued++;
  operation.follows_gap = std::exchange(rank.after_gap, false);
  operation.enqueue_ns = rank.host_clock.At(timed.enqueue_ns);
  if (capture.stamps == Stamps::kNone) {
    operation.timing = Timing::kUntimed;
  } else if (!finished) {
    operation.timing = timed.start_ns == kNever ? Timing::kEnqueued : Timing::kStarted;
    const SkewedClock& clock =
        capture.stamps == Stamps::kGpuClock ? rank.gpu_clock : rank.host_clock;
    if (timed.start_ns != kNever) operation.start_ns = clock.At(timed.start_ns);
    rank.unfinished.push_back(operation);
    return;
  } else if (capture.stamps != Stamps::kGpuClock) {
    operation.timing =
        capture.stamps == Stamps::kLagging ? Timing::kTrusted : Timing::kDurationOnly;
    operation.end_ns = rank.host_clock.At(timed.end_ns + CallbackLagNs(noise.For(1)));
    operation.start_ns = operation.end_ns - static_cast<int64_t>(timed.end_ns - timed.start_ns);
  } else {
    operation.timing = Timing::kTrusted;
    operation.start_ns = rank.gpu_clock.At(timed.start_ns);
    operation.end_ns = rank.gpu_clock.At(timed.end_ns);
  }
  rank.block.operations.push_back(operation);
}

Block JobRecorder::Close(Rank& rank, double now_ns) const {
  Block block = std::exchange(rank.block, {});
  rank.written_ns = now_ns;
  if (spec_.capture.stamps == Stamps::kGpuClock) {
    // The fit rests on the promptest callback, which is still a little late.
    const double lag_ns = rank.noise.For("fit").For(rank.issued).Between(2, 20) * kMicrosecondNs;
    block.clocks.push_back(
        {.host_ns = rank.host_clock.At(now_ns + lag_ns), .device_ns = rank.gpu_clock.At(now_ns)});
  }
  block.complete_up_to = rank.unfinished.empty() ? rank.issued : rank.unfinished[0].issue_order;
  // A CPU that waits for its GPU spins, so a rank uses one core throughout.
  block.life = SignOfLife{.host_ns = rank.host_clock.At(now_ns),
                          .cpu_time_ns = static_cast<int64_t>(now_ns),
                          .io_bytes = 0,
                          .operations_issued = rank.issued,
                          .operations_lost = rank.lost,
                          .unfinished = rank.unfinished};
  return block;
}

void JobRecorder::EndInOrder(const Sink& sink) {
  for (Rank& rank : ranks_) {
    Block block = Close(rank, run_.step_end_ns(rank.number) + kMillisecondNs);
    for (const Communicator& communicator : run_.CommunicatorsOf(rank.number)) {
      block.ended.push_back({communicator.index, block.life->host_ns});
    }
    block.life->exited = true;
    sink(rank.number, std::move(block));
  }
}

void JobRecorder::EndInHang(const Sink& sink) {
  const double stop_ns = std::ranges::max(ranks_, {}, &Rank::latest_ns).latest_ns;
  for (Rank& rank : ranks_) {
    const FaultKind fault = rank.number == spec_.fault.rank ? spec_.fault.kind : FaultKind::kNone;
    if (fault == FaultKind::kHangDead) continue;  // and what it had not written is lost
    for (int second = 1; second <= kHangSeconds; ++second) {
      Block block = Close(rank, stop_ns + static_cast<double>(second) * kSecondNs);
      if (fault == FaultKind::kHangAbsent) block.life->cpu_time_ns = static_cast<int64_t>(stop_ns);
      if (fault == FaultKind::kHangBusy) block.life->io_bytes = second * kCheckpointBytesPerSecond;
      sink(rank.number, std::move(block));
    }
  }
}

}  // namespace laggard::sim
