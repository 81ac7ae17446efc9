#pragma once

#include <cstddef>
#include <deque>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "analysis/clock_alignment.h"
#include "analysis/job_analysis.h"
#include "analysis/window_cut.h"
#include "diagnosis/disturbance_cut.h"
#include "diagnosis/hang_watch.h"
#include "diagnosis/network_paths.h"
#include "diagnosis/options.h"
#include "diagnosis/scope.h"
#include "model/job_report.h"
#include "model/timeline.h"

namespace laggard {

// Takes one job's blocks in and gives its report out. Blocks may be of any size and come in any
// order among the processes: the verdict is the same. Memory stays within a window as long as the
// caller feeds only the processes that want more, and calls Advance in between.
//
// Add and Close may run for different processes at once. No other calls may overlap.
class JobEngine {
 public:
  // `timeline` may be null.
  JobEngine(std::string id, const std::vector<Process>& processes, const EngineOptions& options,
            TimelineSink* timeline = nullptr);

  void Add(size_t process, const Block& block);
  void Close(size_t process);

  // How many more operations the next window needs from a process.
  size_t OperationsWanted(size_t process) const;
  // Analyses every window that has all it needs.
  void Advance();
  bool done() const { return done_; }

  // Takes the input as complete. Call it once. The report keeps to the scope's times.
  JobReport Finish();
  // What the scope's hosts and communicators pick out of it; empty if it names none.
  std::optional<Selection> Selected() const;

  // What is drawn beside the report that was just made. `now_ns` is as for HangWatch::Findings.
  JobCharts Charts(const JobReport& report, std::optional<int64_t> now_ns) const;
  // Those of the windows analysed since the last call.
  std::vector<WindowSummary> TakeWindows() { return std::exchange(windows_, {}); }

 private:
  void AnalyseNextWindow();
  void Analyse(const Window& window, bool in_scope);
  void StartClocks();
  std::vector<bool> CommunicatorsInScope() const;
  void NarrowToTimes(JobReport& report) const;

  std::string id_;
  EngineOptions options_;
  TimelineSink* timeline_;
  std::deque<ProcessHistory> processes_;
  HangWatch hangs_;
  NetworkPaths network_;
  JobLayout layout_;
  WindowCutter cutter_;
  ClockAlignment clocks_;
  JobAnalysis analysis_;
  DisturbanceCutter disturbances_;
  ChartRecorder charts_;
  std::vector<WindowSummary> windows_;
  // The scope's bounds on the job's clock.
  std::optional<int64_t> from_ns_;
  std::optional<int64_t> to_ns_;
  bool started_ = false;
  bool reached_from_ = false;
  bool passed_to_ = false;
  bool done_ = false;
};

}  // namespace laggard
