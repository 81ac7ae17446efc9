#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "diagnosis/hang_watch.h"
#include "diagnosis/job_windows.h"
#include "diagnosis/network_paths.h"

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
  void Close(size_t process) { windows_.Close(process); }

  // How many more operations the next window needs from a process.
  size_t OperationsWanted(size_t process) const { return windows_.OperationsWanted(process); }
  // Analyses every window that has all it needs.
  void Advance();
  bool done() const { return done_; }

  // Takes the input as complete. Call it once. The report keeps to the scope's times.
  JobReport Finish();
  // What the scope's hosts and communicators pick out of it; empty if it names none.
  std::optional<Selection> Selected() const { return windows_.Selected(); }

  // What is drawn beside the report that was just made. `now_ns` is as for HangWatch::Findings.
  JobCharts Charts(const JobReport& report, std::optional<int64_t> now_ns) const {
    return windows_.Charts(report, network_, hangs_, now_ns);
  }
  // Those of the windows analysed since the last call.
  std::vector<WindowSummary> TakeWindows() { return windows_.TakeSummaries(); }

 private:
  JobWindows windows_;
  HangWatch hangs_;
  NetworkPaths network_;
  bool done_ = false;
};

}  // namespace laggard
