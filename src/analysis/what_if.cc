#include "analysis/what_if.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "analysis/statistics.h"

namespace laggard {
namespace {

// Work comes out negative where workers' clocks differ. A little of that is kept, so that it
// cancels the peer's excess.
constexpr double kMostNegativeWorkSeconds = -0.01;

// What precedes a member of a group precedes the group's start, which precedes every member.
ReplayGraph BuildGraph(size_t item_count, const StepDependencies& dependencies) {
  std::vector<ReplayGraph::Node> start_of(item_count);
  std::iota(start_of.begin(), start_of.end(), 0);
  std::vector<ReplayGraph::Edge> edges;
  auto node_count = static_cast<ReplayGraph::Node>(item_count);
  for (const std::vector<uint32_t>& group : dependencies.groups) {
    for (const uint32_t member : group) {
      start_of[member] = node_count;
      edges.push_back({node_count, member});
    }
    ++node_count;
  }
  for (const auto [before, after] : dependencies.edges) edges.push_back({before, start_of[after]});
  return {node_count, edges};
}

}  // namespace

double CentredMedian(std::vector<double> values) {
  const double lower = MedianInPlace(values);
  if (values.size() % 2 == 1) return lower;
  return std::midpoint(lower,
                       *std::min_element(values.begin() + std::ssize(values) / 2, values.end()));
}

WhatIfReplay::WhatIfReplay(const WorkTrace& trace)
    : trace_(trace),
      items_per_step_(trace.stage_of_slot.size() * trace.data_parallel_size),
      dependencies_(FindStepDependencies(trace)),
      graph_(BuildGraph(items_per_step_, dependencies_)) {
  if (graph_.cycles_broken() > 0 && dependencies_.inconsistency.empty()) {
    dependencies_.inconsistency =
        "the operations of the first step wait for each other in a circle";
  }
  for (int32_t replica = 0; replica < trace.data_parallel_size; ++replica) {
    for (const int32_t stage : trace.stage_of_slot) {
      worker_of_item_.push_back(replica * trace.stage_count + stage);
    }
  }
  MeasureWork();
}

void WhatIfReplay::MeasureWork() {
  measured_work_.reserve(trace_.items.size());
  for (const WorkItem& item : trace_.items) measured_work_.push_back(item.duration_s);
  for (size_t first = 0; first < trace_.items.size(); first += items_per_step_) {
    const auto start_s = [&](uint32_t member) -> double {
      return trace_.items[first + member].start_s;
    };
    for (const std::vector<uint32_t>& group : dependencies_.groups) {
      const double latest_start_s = start_s(std::ranges::max(group, {}, start_s));
      for (const uint32_t member : group) {
        double& work = measured_work_[first + member];
        work -= latest_start_s - start_s(member);
        if (work <= kMostNegativeWorkSeconds) work = 0;
      }
    }
  }
}

WorkSeconds WhatIfReplay::IdealWork() const {
  const auto type_of = [&](size_t item) { return static_cast<size_t>(trace_.items[item].type); };
  std::array<std::vector<double>, kWorkTypeNames.size()> by_type;
  WorkSeconds work = measured_work_;
  for (size_t i = 0; i < work.size(); ++i) by_type[type_of(i)].push_back(work[i]);
  std::array<double, kWorkTypeNames.size()> typical{};
  for (size_t type = 0; type < by_type.size(); ++type) {
    std::vector<double>& values = by_type[type];
    if (values.empty()) continue;
    typical[type] = IsCompute(static_cast<WorkType>(type))
                        ? std::reduce(values.begin(), values.end()) / values.size()
                        : CentredMedian(std::move(values));
  }
  for (size_t i = 0; i < work.size(); ++i) work[i] = typical[type_of(i)];
  return work;
}

double WhatIfReplay::TotalSeconds(const WorkSeconds& work, size_t first_step,
                                  size_t end_step) const {
  double total_s = 0;
  for (size_t step = first_step; step < end_step; ++step) {
    std::vector<double> durations(graph_.node_count());
    std::copy_n(&work[step * items_per_step_], items_per_step_, durations.begin());
    const std::vector<double> ends = graph_.Replay(std::move(durations));
    double step_s = 0;
    for (size_t i = 0; i < items_per_step_; ++i) {
      if (trace_.items[i].type == WorkType::kOptimizer) step_s = std::max(step_s, ends[i]);
    }
    total_s += step_s;
  }
  return total_s;
}

}  // namespace laggard
