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
#include "model/job_charts.h"
#include "model/job_report.h"
#include "model/timeline.h"

namespace laggard {

// The part of a job's verdict that is reached window by window: the events that wait, and what the
// windows so far have added up to.
//
// Add and Close may run for different processes at once. No other calls may overlap.
class JobWindows {
 public:
  // A stretch of the job's clock.
  struct Span {
    int64_t start_ns = 0;
    int64_t end_ns = 0;
    size_t events = 0;
  };

  JobWindows() : JobWindows("", {}) {}
  // `timeline` may be null.
  JobWindows(std::string id, const EngineOptions& options, TimelineSink* timeline = nullptr);
  // A copy with no timeline and no summaries; `with_events` or with none waiting.
  JobWindows(const JobWindows& other, bool with_events);
  JobWindows(JobWindows&&) noexcept = default;
  JobWindows& operator=(JobWindows&&) noexcept = default;

  // Returns the number to give to `Add`; they count up from 0. Those added before the first window
  // set its size, and their order does not matter.
  size_t AddProcess(const Process& process);
  void Add(size_t process, const Block& block) { processes_[process].Add(block); }
  void Close(size_t process) { processes_[process].Close(); }
  void AddDisturbance(const Disturbance& disturbance) { disturbances_.Add(disturbance); }

  // How many more operations the next window needs from a process.
  size_t OperationsWanted(size_t process) const;
  // Whether the process has all that a window could take of it.
  bool IsFull(size_t process) const;
  // Whether as many ranks were seen as the launcher and the communicators speak of.
  bool HasAllRanks() const;

  // `absent` says, by process, whom the window goes without; their operations in it are refused
  // when they come. Returns false if it has taken all that was left.
  bool AnalyseNextWindow(const std::vector<bool>& absent = {});

  // What waits, up to the time to which all but the absent have given their operations.
  std::optional<Span> Pending(const std::vector<bool>& absent);
  // Analyses a part of that as a window, in which lateness must last `shortest_run_s`.
  void AnalyseUpTo(int64_t end_ns, const std::vector<bool>& absent, double shortest_run_s);

  // On the windows so far. It keeps to the scope's times.
  JobReport Report(std::vector<Finding> hangs, const NetworkPaths& network) const;
  // What is drawn beside that report. `now_ns` and `hearing` are those that gave its hangs.
  JobCharts Charts(const JobReport& report, const NetworkPaths& network, const HangWatch& hangs,
                   std::optional<int64_t> now_ns, const Hearing& hearing = {}) const;
  // Those of the windows analysed since the last call.
  std::vector<WindowSummary> TakeSummaries() { return std::exchange(summaries_, {}); }
  // What the scope's hosts and communicators pick out of the report; empty if it names none.
  std::optional<Selection> Selected() const;

  size_t process_count() const { return processes_.size(); }
  size_t events_per_window() const { return processes_.size() * cutter_.lookahead(); }
  bool started() const { return started_; }
  const JobLayout& layout() const { return layout_; }
  const JobAnalysis& analysis() const { return analysis_; }
  const std::optional<Span>& last_window() const { return last_window_; }
  // Makes the ranks known before any window has.
  void UpdateLayout() { layout_.Update(processes_); }

  void Keep(auto& archive) {
    archive(id_, options_, processes_, layout_, cutter_, clocks_, analysis_, disturbances_, charts_,
            summaries_, last_window_, from_ns_, to_ns_, started_, reached_from_, passed_to_);
    if (archive.loading()) layout_.Link(processes_);
  }

 private:
  bool TakeWindow(std::optional<int64_t> end_ns, const std::vector<bool>& absent);
  void Analyse(const Window& window, bool in_scope);
  void StartClocks();
  std::vector<bool> CommunicatorsInScope() const;
  void NarrowToTimes(JobReport& report) const;

  std::string id_;
  EngineOptions options_;
  TimelineSink* timeline_ = nullptr;
  std::deque<ProcessHistory> processes_;
  JobLayout layout_;
  WindowCutter cutter_;
  ClockAlignment clocks_;
  JobAnalysis analysis_;
  DisturbanceCutter disturbances_;
  ChartRecorder charts_;
  std::vector<WindowSummary> summaries_;
  std::optional<Span> last_window_;
  // The scope's bounds on the job's clock.
  std::optional<int64_t> from_ns_;
  std::optional<int64_t> to_ns_;
  bool started_ = false;
  bool reached_from_ = false;
  bool passed_to_ = false;
};

}  // namespace laggard
