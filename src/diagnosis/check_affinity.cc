// Check 3: where a rank's CPUs and memory lie.

#include <fmt/format.h>

#include <algorithm>

#include "base/cpu_list.h"
#include "base/parse_number.h"
#include "base/text.h"
#include "base/time.h"
#include "diagnosis/examination.h"

namespace laggard {
namespace {

constexpr int kLeastNearMemoryPercent = 25;

std::optional<int> NearMemoryPercent(const DeviceSummary& rank, int node) {
  const std::string& shares = rank.Text(Property::kMemoryNodes);
  if (shares.empty()) return std::nullopt;
  const std::string prefix = fmt::format("{}:", node);
  for (const std::string_view share : SplitList(shares)) {
    if (share.starts_with(prefix)) return ParseNumber<int>(share.substr(prefix.size()));
  }
  return 0;
}

// The rank and its data loaders want more CPUs than they may use, and fill those.
bool CheckCrowding(Examination& exam, const DeviceSummary& rank, size_t cpus) {
  const auto cores = [&](Metric own, Metric workers) {
    return (rank.PerSecond(own).value_or(0) + rank.PerSecond(workers).value_or(0)) / kSecondNs;
  };
  const double workers = rank.Most(Metric::kWorkerCount).value_or(0);
  const double waiting = cores(Metric::kRunQueueWaitNs, Metric::kWorkerRunQueueWaitNs);
  const auto allowed = static_cast<double>(cpus);
  if (workers < allowed || waiting < allowed / 2 ||
      cores(Metric::kCpuTimeNs, Metric::kWorkerCpuTimeNs) < 0.85 * allowed ||
      allowed >= exam.node().host().Last(Metric::kCpuCount).value_or(0))
    return false;
  exam.symptoms.push_back(
      {.cause = Cause::kAffinity,
       .gravity = Gravity::kFault,
       .device = rank.device,
       .severity = waiting / allowed,
       .of_the_job = true,
       .headline = "bound to too few CPUs",
       .evidence = fmt::format("the rank and its {} share {}, and {} of them wait at any time",
                               Plural(static_cast<uint64_t>(workers), "worker"),
                               Plural(cpus, "CPU"), Figure(waiting)),
       .advice = {fmt::format("Give each rank more CPUs, as with `srun --cpus-per-task={:.0f}`",
                              workers + 2)}});
  return true;
}

// An unbound rank is normal: only one that is kept away from its GPU is blamed.
void CheckDistance(Examination& exam, const DeviceSummary& rank, const DeviceSummary& gpu,
                   const CpuList& allowed) {
  const CpuList near(gpu.Text(Property::kNearCpus));
  const int node = static_cast<int>(gpu.Last(Metric::kNumaNode).value_or(-1));
  const std::optional<int> near_percent = node >= 0 ? NearMemoryPercent(rank, node) : std::nullopt;
  std::string evidence;
  double severity = 0;
  if (near.size() > 0 && !allowed.Overlaps(near)) {
    severity = 2;
    evidence = fmt::format("it may use CPUs {}, and its GPU is next to CPUs {}",
                           rank.Text(Property::kAllowedCpus), gpu.Text(Property::kNearCpus));
  } else if (near_percent && *near_percent < kLeastNearMemoryPercent && allowed.IsWithin(near)) {
    severity = 1;
    evidence = fmt::format("{}% of its memory is on its GPU's NUMA node {}", *near_percent, node);
  } else {
    return;
  }
  exam.symptoms.push_back(
      {.cause = Cause::kAffinity,
       .device = rank.device,
       .severity = severity,
       .headline = "bound far from the GPU",
       .evidence = std::move(evidence),
       .advice = {node >= 0
                      ? fmt::format("Start this rank next to its GPU: `numactl --cpunodebind={0} "
                                    "--membind={0} ...`",
                                    node)
                      : fmt::format("Start this rank next to its GPU: `taskset -c {} ...`",
                                    ShellWord(gpu.Text(Property::kNearCpus)))}});
}

}  // namespace

void CheckAffinity(Examination& exam) {
  const bool one_node = exam.node().host().Last(Metric::kNumaNodeCount) == 1;
  if (one_node) exam.Cover("one NUMA node");
  for (const DeviceSummary* rank : exam.Ranks()) {
    const CpuList allowed(rank->Text(Property::kAllowedCpus));
    if (allowed.size() == 0 || CheckCrowding(exam, *rank, allowed.size())) continue;
    const DeviceSummary* gpu = exam.GpuOf(*rank);
    if (gpu == nullptr || gpu->Text(Property::kNearCpus).empty()) {
      if (!one_node) exam.lacking = {"the NUMA node of a rank's GPU is unknown"};
      continue;
    }
    exam.Cover("each rank's CPUs and memory against its GPU");
    CheckDistance(exam, *rank, *gpu, allowed);
  }
  if (exam.covered.empty() && exam.HasUnseenGpuUsers()) {
    exam.lacking = {kUnseenGpuUsers};
  } else if (exam.covered.empty() && exam.Ranks().empty() && exam.node().recorded &&
             exam.patient.ranks.empty() && !exam.Gpus().empty()) {
    exam.Cover("no process is on a GPU");
  }
}

}  // namespace laggard
