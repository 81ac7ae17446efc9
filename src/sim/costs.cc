#include "sim/costs.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/time.h"

namespace laggard::sim {
namespace {

constexpr double kGpuSpread = 0.01;  // each GPU is within this of the nominal pace
constexpr double kComputeJitter = 0.01;
constexpr double kTransferJitter = 0.03;
constexpr double kSlowTransferChance = 0.002;
constexpr double kExpertLoadSpread = 0.05;
constexpr double kRoutingSpread = 0.2;
constexpr double kPauseChance = 0.4;

std::vector<int> RanksFrom(int first, int end) {
  std::vector<int> ranks(end - first);
  std::iota(ranks.begin(), ranks.end(), first);
  return ranks;
}

FaultKind FaultIn(const JobSpec& spec, int step) {
  const bool lasts = step >= FirstFaultyStep(spec) && step < spec.fault.until * spec.steps;
  return lasts ? spec.fault.kind : FaultKind::kNone;
}

}  // namespace

int FirstFaultyStep(const JobSpec& spec) { return static_cast<int>(spec.fault.from * spec.steps); }

std::vector<int> FaultyRanks(const JobSpec& spec) {
  const Fault& fault = spec.fault;
  switch (fault.kind) {
    case FaultKind::kSlowGpu:
    case FaultKind::kLateCpu:
    case FaultKind::kPauses:
    case FaultKind::kHangAbsent:
    case FaultKind::kHangDead:
    case FaultKind::kHangBusy:
    case FaultKind::kHangMismatch:
      return {fault.rank};
    case FaultKind::kTwoSlowGpus:
      return {std::min(fault.rank, fault.second_rank), std::max(fault.rank, fault.second_rank)};
    case FaultKind::kSlowHost: {
      const int first = HostOf(fault.rank) * kGpusPerHost;
      return RanksFrom(first, std::min(first + kGpusPerHost, spec.ranks));
    }
    case FaultKind::kHeavyStage: {
      const Topology topology(spec);
      const Members stage = topology.Stage(topology.StageOf(fault.rank));
      return RanksFrom(stage.first, stage.first + stage.count);
    }
    default:
      return {};
  }
}

StepCosts::StepCosts(const JobSpec& spec, int step)
    : spec_(spec),
      topology_(spec),
      step_(step),
      fault_(FaultIn(spec, step)),
      step_work_ns_(3 * spec.layer_ms * kMillisecondNs * spec.layers *
                    (spec.micro_batches + topology_.stages - 1)),
      job_noise_(Noise(spec.seed).For("job")),
      noise_(Noise(spec.seed).For(step)),
      gpu_pace_(spec.ranks) {
  const Noise pace = job_noise_.For("pace");
  for (int rank = 0; rank < spec.ranks; ++rank) {
    gpu_pace_[rank] = 1 + pace.For(rank).Between(-kGpuSpread, kGpuSpread);
  }
  if (fault_ >= FaultKind::kSlowGpu && fault_ <= FaultKind::kHeavyStage) {
    for (const int rank : FaultyRanks(spec)) gpu_pace_[rank] *= spec.fault.factor;
  }
}

bool StepCosts::evaluates() const {
  return spec_.evaluate_every > 0 && (step_ + 1) % spec_.evaluate_every == 0;
}

bool StepCosts::checkpoints() const {
  return spec_.checkpoint &&
         step_ == static_cast<int>(spec_.steps * job_noise_.For("checkpoint").Between(0.2, 0.9));
}

double StepCosts::LoadingNs(int rank) const {
  const Noise noise = noise_.For("loading").For(rank);
  double steps = job_noise_.For("loading").Between(0.002, 0.02) * (1 + 0.1 * noise.Bell());
  if (step_ == 0) steps += noise.For("warm-up").Between(0.5, 3);
  if (checkpoints()) steps += (rank == 0 ? 3 : 1) * noise.For("checkpoint").Between(0.8, 1.2);
  return steps * step_work_ns_ + PauseNs(rank);
}

double StepCosts::PauseNs(int rank) const {
  const double pause_ns =
      (spec_.fault.factor - 1) * step_work_ns_ * noise_.For("pause").For(rank).Between(0.9, 1.1);
  switch (fault_) {
    case FaultKind::kLateCpu:
      return rank == spec_.fault.rank ? pause_ns : 0;
    case FaultKind::kPauses:
      return rank == spec_.fault.rank && noise_.For("pauses").Chance(kPauseChance) ? pause_ns : 0;
    case FaultKind::kGarbageCollection: {
      // Every rank allocates at the same rate, so all collect equally often, out of step.
      const int period = std::clamp(spec_.ranks, 5, 50);
      const int phase = job_noise_.For("collector").For(rank).Below(period);
      return step_ % period == phase ? pause_ns : 0;
    }
    default:
      return 0;
  }
}

double StepCosts::ExpertLoad(const Instruction& instruction, int rank) const {
  const Noise noise = noise_.For(instruction.micro_batch).For(instruction.layer).For(rank);
  return 1 + noise.Between(-kExpertLoadSpread, kExpertLoadSpread);
}

uint64_t StepCosts::RoutedBytes(const Instruction& instruction, int source, int expert) const {
  constexpr uint64_t kTokenBytes = 1024;
  const Noise noise =
      noise_.For(instruction.micro_batch).For(instruction.layer).For(expert).For(source);
  const double share =
      ExpertLoad(instruction, expert) * (1 + noise.Between(-kRoutingSpread, kRoutingSpread));
  return kTokenBytes * (1 + static_cast<uint64_t>(share * instruction.bytes / kTokenBytes));
}

double StepCosts::ComputeNs(const Instruction& instruction, int rank, Noise noise) const {
  double scale = gpu_pace_[rank] * (1 + kComputeJitter * noise.For(rank).Bell());
  if (instruction.work == Instruction::Work::kExpert) scale *= ExpertLoad(instruction, rank);
  if (instruction.work == Instruction::Work::kBatch && fault_ == FaultKind::kUnevenBatches) {
    // The ranks of a tensor group, and of a pipeline, work on the same micro-batch.
    const bool shared = spec_.layout == Layout::kTensor || spec_.layout == Layout::kThreeD;
    const int replica = rank % topology_.stage_size / (shared ? topology_.group_size : 1);
    const Noise batch = noise_.For("batch").For(instruction.micro_batch).For(replica);
    scale *= std::max(0.1, 1 + (spec_.fault.factor - 1) * batch.Between(-0.5, 0.5));
  }
  return instruction.work_ns * scale;
}

bool StepCosts::Slows(const Members& members) const {
  const int host = HostOf(spec_.fault.rank);
  switch (fault_) {
    case FaultKind::kBandwidthDrop:
      return true;
    case FaultKind::kSlowNetworkLink:
      return members.SpansHosts() && members.TouchesHost(host);
    case FaultKind::kSlowNvlink:
      return !members.SpansHosts() && members.TouchesHost(host);
    default:
      return false;
  }
}

double StepCosts::TransferNs(const Members& members, double bus_bytes, Noise noise) const {
  const bool remote = members.SpansHosts();
  const double latency_ns = (remote ? 15 : 5) * kMicrosecondNs * std::log2(members.count + 1);
  double ns = latency_ns + bus_bytes / (remote ? kInterHostGbs : kIntraHostGbs);
  ns *= 1 + kTransferJitter * noise.Bell();
  if (noise.For(0).Chance(kSlowTransferChance)) ns *= noise.For(1).Between(2, 5);
  return Slows(members) ? ns * spec_.fault.factor : ns;
}

}  // namespace laggard::sim
