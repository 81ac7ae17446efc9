#include "sim/job_spec.h"

#include <fmt/format.h>

#include <array>
#include <stdexcept>

namespace laggard::sim {
namespace {

void Require(bool condition, const char* what) {
  if (!condition) throw std::invalid_argument(std::string("a modelled job needs ") + what);
}

std::string Describe(const Fault& fault) {
  std::string text(Name(fault.kind));
  if (fault.kind == FaultKind::kNone) return text;
  if (!IsHang(fault.kind)) text += fmt::format(" x{:.2f}", fault.factor);
  text += fmt::format(" at rank {}", fault.rank);
  if (fault.kind == FaultKind::kTwoSlowGpus) text += fmt::format(" and {}", fault.second_rank);
  if (fault.from > 0) text += fmt::format(" from {:.0f}%", 100 * fault.from);
  if (fault.until < 1) text += fmt::format(" until {:.0f}%", 100 * fault.until);
  return text;
}

std::string Describe(const Capture& capture) {
  std::string text;
  if (capture.stamps == Stamps::kLagging) text += ", lagging stamps";
  if (capture.stamps == Stamps::kDurationsOnly) text += ", durations only";
  if (capture.stamps == Stamps::kNone) text += ", no kernel events";
  if (capture.lost_share > 0) {
    text += fmt::format(", {:.1f}% lost{}", 100 * capture.lost_share,
                        capture.losses_flagged ? "" : " silently");
  }
  if (capture.missing_ranks > 0) text += fmt::format(", {} missing", capture.missing_ranks);
  if (!capture.global_ranks) text += ", no global ranks";
  return text;
}

}  // namespace

void Validate(const JobSpec& spec) {
  const int group_size = HasGroups(spec.layout) ? spec.group_size : 1;
  const int stages = HasPipeline(spec.layout) ? spec.stages : 1;
  Require(spec.ranks >= 2, "two ranks or more");
  Require(group_size >= 1 && stages >= 1 && spec.ranks % (group_size * stages) == 0,
          "ranks that fill its groups and stages");
  Require(spec.steps >= 1 && spec.layers >= 1 && spec.micro_batches >= 1 && spec.layer_ms > 0,
          "some work");
  for (const int rank : {spec.fault.rank, spec.fault.second_rank}) {
    Require(rank >= 0 && rank < spec.ranks, "its fault on one of its ranks");
  }
}

std::string_view Name(Layout layout) {
  static constexpr std::array kNames = {"ddp", "fsdp", "hsdp", "tp", "pp", "3d", "expert"};
  return kNames.at(static_cast<size_t>(layout));
}

std::string_view Name(FaultKind kind) {
  static constexpr std::array kNames = {
      "healthy",        "slow-gpu",    "two-slow-gpus", "slow-host",          "heavy-stage",
      "uneven-batches", "late-cpu",    "pauses",        "garbage-collection", "bandwidth-drop",
      "slow-link",      "slow-nvlink", "hang-absent",   "hang-dead",          "hang-busy",
      "hang-mismatch",  "hang-stalled"};
  return kNames.at(static_cast<size_t>(kind));
}

std::string Describe(const JobSpec& spec) {
  std::string text = fmt::format("{} on {} ranks", Name(spec.layout), spec.ranks);
  if (HasGroups(spec.layout)) text += fmt::format(", groups of {}", spec.group_size);
  if (HasPipeline(spec.layout)) text += fmt::format(", {} stages", spec.stages);
  text += fmt::format(", {} steps of {} x {} layers of {:.1f} ms", spec.steps, spec.micro_batches,
                      spec.layers, spec.layer_ms);
  if (spec.evaluate_every > 0) text += fmt::format(", evaluating every {}", spec.evaluate_every);
  return text + Describe(spec.capture) + ": " + Describe(spec.fault);
}

}  // namespace laggard::sim
