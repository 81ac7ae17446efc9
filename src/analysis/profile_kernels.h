#pragma once

#include <optional>
#include <span>
#include <vector>

#include "analysis/profile_tree.h"

namespace laggard {

// How a rank's GPU time exceeds its peers', with NCCL's kernels left out, since they wait.
struct GpuExcess {
  enum class Shape : uint8_t {
    kAllSlower,   // the same kernels
    kSomeSlower,  // the same kernels, as with larger inputs
    kMoreKernels,
  };
  struct Kernel {
    Frame kernel;                   // or a copy
    std::optional<Frame> launcher;  // the user's function, or else the operator
    double excess_share = 0;
    bool peers_run_it = true;
  };

  Shape shape = Shape::kAllSlower;
  double excess_share = 0;  // of covered time
  double time_ratio = 1;    // of a launch, over the kernels that both run
  double launch_ratio = 1;
  std::vector<Kernel> kernels;  // the few that hold most of it, the largest first
};

// From CUDA profiles in one tree. Empty if the excess is under `least_excess`, or could come from
// where in a step of `step_ns` the profiles began and ended.
std::optional<GpuExcess> CompareKernels(const StackTree& tree, const StackTimes& late,
                                        std::span<const StackTimes* const> peers,
                                        double least_excess, double step_ns);

// What to multiply a peer's GPU times by, to set them beside `own`. Profiles that hold the same
// collectives hold the same steps, however long each rank waited before or after them.
double GpuScale(const StackTree& tree, const StackTimes& own, const StackTimes& peer);

}  // namespace laggard
