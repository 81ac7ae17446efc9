#pragma once

#include <span>
#include <string>
#include <vector>

#include "analysis/replay_graph.h"
#include "analysis/what_if_graph.h"
#include "model/work_trace.h"

namespace laggard {

// Seconds of work for each of WorkTrace::items: its duration without the wait for its peers.
using WorkSeconds = std::vector<double>;

// Says how long a trace's steps would take with other amounts of work. The trace must outlive it.
class WhatIfReplay {
 public:
  explicit WhatIfReplay(const WorkTrace& trace);

  const WorkTrace& trace() const { return trace_; }
  const StepDependencies& dependencies() const { return dependencies_; }
  size_t items_per_step() const { return items_per_step_; }

  // Of an index into WorkTrace::items.
  size_t StepOf(size_t item) const { return item / items_per_step_; }
  size_t WorkerOf(size_t item) const { return worker_of_item_[item % items_per_step_]; }

  const WorkSeconds& measured_work() const { return measured_work_; }
  // Each item has the typical work of its type: the mean for compute, and else the median.
  WorkSeconds IdealWork() const;

  // The replayed time of steps `first_step` up to but without `end_step`, in seconds.
  double TotalSeconds(const WorkSeconds& work, size_t first_step, size_t end_step) const;
  double TotalSeconds(const WorkSeconds& work) const {
    return TotalSeconds(work, 0, trace_.step_count);
  }

 private:
  void MeasureWork();

  const WorkTrace& trace_;
  size_t items_per_step_;
  StepDependencies dependencies_;
  ReplayGraph graph_;  // a step's items, and then the start of each group
  std::vector<uint32_t> worker_of_item_;
  WorkSeconds measured_work_;
};

// Of an even count, the mean of the middle two. `values` must not be empty.
double CentredMedian(std::vector<double> values);

}  // namespace laggard
