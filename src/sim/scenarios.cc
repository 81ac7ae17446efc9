#include "sim/scenarios.h"

#include <array>

namespace laggard::sim {
namespace {

using enum FaultKind;

constexpr JobSpec Fsdp(int steps, Fault fault) {
  return {
      .layout = Layout::kFsdp, .steps = steps, .fault = fault, .layer_ms = 6, .launch_share = 0.05};
}

constexpr JobSpec ThreeD(int ranks, int group_size, int stages, int steps, Fault fault) {
  return {.layout = Layout::kThreeD,
          .ranks = ranks,
          .group_size = group_size,
          .stages = stages,
          .steps = steps,
          .fault = fault,
          .layers = 1,
          .micro_batches = 2 * stages,
          .layer_ms = 12.0 / stages,
          .activation_bytes = 16 << 20,
          .launch_share = 0.05};
}

constexpr std::array kScenarios = {
    Scenario{"slow-gpu", "FSDP on 8 GPUs; the GPU of rank 5 turns slow midway",
             Fsdp(44, {kSlowGpu, 5, 1.45, 0.5})},
    Scenario{"healthy", "FSDP on 8 GPUs, with a warm-up, a checkpoint and no fault", Fsdp(48, {})},
    Scenario{"slow-cpu", "FSDP on 8 GPUs; the CPU of rank 2 loads its data slowly",
             Fsdp(32, {kLateCpu, 2, 1.6})},
    Scenario{"pipeline", "tensor x pipeline x data on 16 GPUs; rank 9 makes others late too",
             ThreeD(16, 2, 4, 24, {kSlowGpu, 9, 1.6})},
    Scenario{"stage", "tensor x pipeline x data on 16 GPUs; the last stage has too much work",
             ThreeD(16, 2, 4, 24, {kHeavyStage, 15, 1.5})},
    Scenario{"rotating", "FSDP on 8 GPUs; batches differ in length, so the late rank changes",
             Fsdp(40, {kUnevenBatches, 0, 1.8})},
    Scenario{"slow-link", "tensor x pipeline x data on 32 GPUs; node02's network turns slow midway",
             ThreeD(32, 4, 2, 36, {kSlowNetworkLink, 16, 4, 0.5})},
    Scenario{"hang", "tensor x pipeline x data on 16 GPUs; rank 6 never issues its next operation",
             ThreeD(16, 2, 4, 24, {kHangAbsent, 6, 1, 0.5})},
};

}  // namespace

std::span<const Scenario> Scenarios() { return kScenarios; }

}  // namespace laggard::sim
