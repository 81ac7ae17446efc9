#include "analysis/profile_kernels.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "analysis/profile_frames.h"

namespace laggard {
namespace {

constexpr size_t kMostKernels = 3;
constexpr double kLeastCollectives = 8;
constexpr double kLeastGrowth = 0.03;  // of GPU time; healthy GPUs differ by less
constexpr double kMostOfIt = 0.6;
// Kernels that are bound by memory feel a slow clock less than the others.
constexpr double kPartOfSlowdown = 0.25;

struct KernelTime {
  double ns = 0;
  double launches = 0;
  uint32_t heaviest_node = StackTree::kRoot;
  double heaviest_ns = 0;
};

struct Kernels {
  std::map<uint32_t, KernelTime> by_frame;
  double ns = 0;
  double launches = 0;
  double collectives = 0;
};

Kernels SumByKernel(const StackTree& tree, const StackTimes& times) {
  Kernels kernels;
  for (const auto& [end, own] : times.by_node) {
    uint32_t node = end;
    const auto is_work = [&] {
      const FrameKind kind = tree.frames()[tree.nodes()[node].frame].kind;
      return kind == FrameKind::kKernel || kind == FrameKind::kCopy;
    };
    while (node != StackTree::kRoot && !is_work()) node = tree.nodes()[node].parent;
    if (node == StackTree::kRoot) continue;
    // Below a kernel, counts are of PC samples.
    const double launches = node == end ? own.count : 0;
    const uint32_t frame = tree.nodes()[node].frame;
    if (TraitsOf(tree.frames()[frame]).in_nccl) {
      kernels.collectives += launches;
      continue;
    }
    KernelTime& kernel = kernels.by_frame[frame];
    kernel.ns += own.ns;
    kernel.launches += launches;
    if (own.ns > kernel.heaviest_ns) kernel = {kernel.ns, kernel.launches, node, own.ns};
    kernels.ns += own.ns;
    kernels.launches += launches;
  }
  return kernels;
}

bool HoldSameSteps(const Kernels& a, const Kernels& b) {
  return a.collectives >= kLeastCollectives && std::abs(a.collectives - b.collectives) < 0.5;
}

std::optional<Frame> LauncherOf(const StackTree& tree, uint32_t kernel_node) {
  std::optional<Frame> launcher;
  Authorship best = Authorship::kLibrary;
  for (const uint32_t node : tree.PathTo(kernel_node)) {
    Frame frame = tree.FrameAt(node);
    const Authorship authorship = TraitsOf(frame).authorship;
    if (authorship < best || IsNameless(frame)) continue;
    best = authorship;
    launcher = std::move(frame);
  }
  return launcher;
}

}  // namespace

double GpuScale(const StackTree& tree, const StackTimes& own, const StackTimes& peer) {
  return HoldSameSteps(SumByKernel(tree, own), SumByKernel(tree, peer))
             ? 1
             : own.covered_ns / peer.covered_ns;
}

std::optional<GpuExcess> CompareKernels(const StackTree& tree, const StackTimes& late,
                                        std::span<const StackTimes* const> peers,
                                        double least_excess, double step_ns) {
  if (late.empty() || peers.empty()) return std::nullopt;
  const Kernels own = SumByKernel(tree, late);
  Kernels usual;
  double doubt = 0;  // in the number of steps, as a share
  for (const StackTimes* peer : peers) {
    const Kernels kernels = SumByKernel(tree, *peer);
    const double weight = GpuScale(tree, late, *peer) / peers.size();
    for (const auto& [frame, kernel] : kernels.by_frame) {
      usual.by_frame[frame].ns += weight * kernel.ns;
      usual.by_frame[frame].launches += weight * kernel.launches;
    }
    usual.ns += weight * kernels.ns;
    usual.launches += weight * kernels.launches;
    if (!HoldSameSteps(own, kernels))
      doubt += step_ns / std::min(late.covered_ns, peer->covered_ns) / peers.size();
  }
  if (usual.ns <= 0 || usual.launches <= 0) return std::nullopt;

  // A kernel's excess is from longer launches, or from more of them.
  struct Parts {
    double longer_ns = 0;
    double more_ns = 0;
    double at_usual_pace_ns = 0;
  };
  std::map<uint32_t, Parts> parts;
  Parts all;
  for (const auto& [frame, kernel] : own.by_frame) {
    const KernelTime& normal = usual.by_frame[frame];
    Parts& part = parts[frame];
    if (normal.launches > 0 && kernel.launches > 0) {
      part.at_usual_pace_ns = kernel.launches * normal.ns / normal.launches;
      part.longer_ns = kernel.ns - part.at_usual_pace_ns;
    }
    part.more_ns = kernel.ns - normal.ns - part.longer_ns;
    all.longer_ns += part.longer_ns;
    all.at_usual_pace_ns += part.at_usual_pace_ns;
  }
  all.more_ns = own.ns - usual.ns - all.longer_ns;
  const bool peers_lack_them = all.at_usual_pace_ns + all.longer_ns < own.ns - all.more_ns / 2;
  if (!peers_lack_them && all.more_ns < doubt * usual.ns) all.more_ns = std::min(all.more_ns, 0.0);
  const bool longer = all.longer_ns >= all.more_ns;
  const double excess_ns = std::max(all.longer_ns, all.more_ns);
  const double least_ns = std::max(least_excess * late.covered_ns, kLeastGrowth * usual.ns);
  if (excess_ns < least_ns || own.ns + doubt * usual.ns < usual.ns + least_ns) return std::nullopt;

  GpuExcess excess{
      .excess_share = excess_ns / late.covered_ns,
      .time_ratio = all.at_usual_pace_ns > 0 ? 1 + all.longer_ns / all.at_usual_pace_ns : 1,
      .launch_ratio = own.launches / usual.launches};
  double slowed_ns = 0;
  std::vector<std::pair<double, uint32_t>> largest;
  for (const auto& [frame, part] : parts) {
    if (part.longer_ns >= kPartOfSlowdown * (excess.time_ratio - 1) * part.at_usual_pace_ns)
      slowed_ns += part.at_usual_pace_ns;
    largest.emplace_back(longer ? part.longer_ns : part.more_ns, frame);
  }
  excess.shape = !longer                                         ? GpuExcess::Shape::kMoreKernels
                 : slowed_ns >= kMostOfIt * all.at_usual_pace_ns ? GpuExcess::Shape::kAllSlower
                                                                 : GpuExcess::Shape::kSomeSlower;
  std::ranges::sort(largest, std::greater());
  largest.resize(std::min(largest.size(), kMostKernels));
  for (const auto& [ns, frame] : largest) {
    if (ns < largest.front().first / 4) break;
    excess.kernels.push_back({tree.frames()[frame],
                              LauncherOf(tree, own.by_frame.at(frame).heaviest_node),
                              ns / late.covered_ns, usual.by_frame[frame].ns > 0});
  }
  return excess;
}

}  // namespace laggard
