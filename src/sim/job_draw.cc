#include "sim/job_draw.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <stdexcept>

#include "base/time.h"
#include "sim/costs.h"
#include "sim/noise.h"
#include "sim/topology.h"

namespace laggard::sim {
namespace {

// Successive random choices.
class Dice {
 public:
  explicit Dice(uint64_t seed) : noise_(Noise(seed).For("draw")) {}

  Noise Roll() { return noise_.For(rolls_++); }
  int OneOf(std::initializer_list<int> values) {
    return std::data(values)[Roll().Below(static_cast<int>(values.size()))];
  }
  double LogBetween(double low, double high) {
    return std::exp(Roll().Between(std::log(low), std::log(high)));
  }

 private:
  const Noise noise_;
  uint64_t rolls_ = 0;
};

void DrawSize(Dice& dice, JobSpec& spec) {
  spec.group_size = 1;
  spec.stages = 1;
  int replicas = 1;
  switch (spec.layout) {
    case Layout::kDdp:
    case Layout::kFsdp:
      replicas = dice.OneOf({2, 3, 4, 8, 8, 16, 16, 24, 32, 64, 128});
      break;
    case Layout::kHsdp:
      spec.group_size = dice.OneOf({2, 4, 8, 8, 16});
      replicas = dice.OneOf({2, 4, 8});
      break;
    case Layout::kTensor:
      spec.group_size = dice.OneOf({2, 4, 8});
      replicas = dice.OneOf({1, 2, 4, 8});
      break;
    case Layout::kPipeline:
      spec.stages = dice.OneOf({2, 4, 4, 8});
      replicas = dice.OneOf({2, 4, 8, 16});
      break;
    case Layout::kThreeD:
      spec.group_size = dice.OneOf({2, 4, 8});
      spec.stages = dice.OneOf({2, 4});
      replicas = dice.OneOf({1, 2, 4});
      break;
    case Layout::kExpert:
      spec.group_size = dice.OneOf({2, 4, 4, 8, 8, 16});
      replicas = dice.OneOf({1, 2, 4});
  }
  spec.ranks = spec.group_size * spec.stages * replicas;
}

// Whether the job has the fault's parts, and healthy ones to compare them with.
bool CanShow(const JobSpec& spec, const JobFamily& family) {
  const Topology topology(spec);
  switch (family.fault) {
    case FaultKind::kTwoSlowGpus:
      return topology.stage_size >= 8;
    case FaultKind::kSlowHost:  // a host that is a whole stage would be a heavy stage
      return topology.stage_size >= 2 * kGpusPerHost;
    case FaultKind::kUnevenBatches:
      return topology.stage_size > topology.group_size;
    case FaultKind::kGarbageCollection:
    case FaultKind::kHangMismatch:
      return spec.ranks >= 4;
    case FaultKind::kSlowNetworkLink:
      return (family.midway ? spec.ranks : topology.stage_size) > kGpusPerHost;
    case FaultKind::kSlowNvlink:
      return spec.ranks > kGpusPerHost && topology.group_size <= kGpusPerHost;
    default:
      return true;
  }
}

// The size, in whole 64 KiB, that an AllReduce moves in about `ns`.
uint64_t BytesReducedIn(double ns, bool between_hosts) {
  constexpr uint64_t kUnit = 64 << 10;
  const double bytes = ns * (between_hosts ? kInterHostGbs : kIntraHostGbs) / 2;
  return kUnit * (1 + static_cast<uint64_t>(bytes / kUnit));
}

void DrawShape(Dice& dice, bool large, JobSpec& spec) {
  spec.steps = large ? 24 : dice.OneOf({24, 30, 40, 60, 100});
  spec.layers = large ? dice.OneOf({2, 3}) : dice.OneOf({2, 3, 4, 6, 8, 12});
  if (HasPipeline(spec.layout)) {
    spec.layers = (spec.layers + 2) / 3;
    spec.micro_batches = spec.stages * dice.OneOf({1, 2, 2, 4});
  } else if (!large) {
    spec.micro_batches = dice.OneOf({1, 1, 1, 2, 4});
  }
  if (spec.layout == Layout::kExpert) spec.layers = (spec.layers + 2) / 3;
  spec.layer_ms = dice.LogBetween(2, 30);
  const double layer_ns = spec.layer_ms * kMillisecondNs;
  spec.layer_bytes = BytesReducedIn(dice.LogBetween(0.05, 1) * layer_ns, spec.ranks > kGpusPerHost);
  spec.activation_bytes =
      BytesReducedIn(dice.LogBetween(0.02, 0.3) * layer_ns, spec.group_size > kGpusPerHost);
  spec.launch_share = dice.LogBetween(0.02, 0.5);
  spec.evaluate_every = dice.OneOf({0, 0, 0, 0, 0, 0, 7, 12});
  spec.world_all_reduce = dice.Roll().Chance(0.7);
  spec.broadcasts = dice.Roll().Chance(0.25);
  spec.all_to_all_shares_stamps = dice.Roll().Chance(0.5);
}

double DrawFactor(Dice& dice, FaultKind kind) {
  switch (kind) {
    case FaultKind::kUnevenBatches:
    case FaultKind::kPauses:
    case FaultKind::kGarbageCollection:
      return dice.LogBetween(1.15, 2.5);
    case FaultKind::kBandwidthDrop:
    case FaultKind::kSlowNetworkLink:
    case FaultKind::kSlowNvlink:
      return dice.LogBetween(1.55, 5);  // a drop of 35% to 80%
    default:
      return dice.LogBetween(1.06, 2);
  }
}

void DrawFault(Dice& dice, const JobFamily& family, JobSpec& spec) {
  Fault& fault = spec.fault;
  fault.kind = family.fault;
  fault.factor = DrawFactor(dice, fault.kind);
  fault.rank = dice.Roll().Below(spec.ranks);
  fault.second_rank = (fault.rank + 1 + dice.Roll().Below(spec.ranks - 1)) % spec.ranks;
  if (fault.kind == FaultKind::kHangMismatch) spec.world_all_reduce = true;
  if (!family.midway) return;
  fault.from = dice.Roll().Between(0.3, 0.6);
  const bool passes = spec.steps >= 60 && dice.Roll().Chance(0.4);
  if (passes && !IsHang(fault.kind)) fault.until = fault.from + 0.25;
}

void DrawCapture(Dice& dice, JobSpec& spec) {
  Capture& capture = spec.capture;
  if (dice.Roll().Chance(0.3)) {
    capture.lost_share = dice.LogBetween(0.001, 0.02);
    capture.losses_flagged = dice.Roll().Chance(0.5);
  }
  // Only our own recordings have the unfinished operations that show a hang.
  if (IsHang(spec.fault.kind)) {
    capture.losses_flagged = true;
    return;
  }
  if (spec.ranks >= 16 && dice.Roll().Chance(0.15)) capture.missing_ranks = dice.OneOf({1, 2});
  capture.global_ranks = dice.Roll().Chance(0.85);
  if (dice.Roll().Chance(0.1)) capture.stamps = Stamps::kDurationsOnly;
  // With no kernel events only a late CPU shows, and only beside others on the same clock.
  const bool needs_no_stamps =
      spec.fault.kind == FaultKind::kNone ||
      (spec.fault.kind == FaultKind::kLateCpu && spec.ranks <= kGpusPerHost);
  if (needs_no_stamps && dice.Roll().Chance(0.1)) capture.stamps = Stamps::kNone;
  if (capture.stamps == Stamps::kGpuClock && dice.Roll().Chance(0.2))
    capture.stamps = Stamps::kLagging;
}

}  // namespace

bool Applies(const JobFamily& family) {
  switch (family.fault) {
    case FaultKind::kHeavyStage:
      return HasPipeline(family.layout);
    case FaultKind::kBandwidthDrop:
      return family.midway;
    case FaultKind::kSlowNetworkLink:  // from the start, it shows beside another stage's links
      return family.midway || HasPipeline(family.layout);
    case FaultKind::kSlowNvlink:
      return HasGroups(family.layout);
    default:
      return family.midway || !IsHang(family.fault);
  }
}

JobSpec DrawJob(const JobFamily& family, uint64_t seed) {
  if (!Applies(family)) throw std::invalid_argument("the fault does not apply to the layout");
  Dice dice(seed);
  JobSpec spec{.layout = family.layout, .seed = seed};
  do {
    DrawSize(dice, spec);
    if (family.ranks > 0) spec.ranks = family.ranks;
  } while (!CanShow(spec, family));
  DrawShape(dice, family.ranks > 0, spec);
  DrawFault(dice, family, spec);
  DrawCapture(dice, spec);
  return spec;
}

}  // namespace laggard::sim
