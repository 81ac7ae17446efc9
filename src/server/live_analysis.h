#pragma once

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "diagnosis/options.h"
#include "model/job_charts.h"
#include "model/job_report.h"

namespace laggard {

// A running job at one moment, before causes are sought.
struct JobLook {
  JobReport report;
  std::vector<bool> ongoing;  // by finding: it lasts up to the latest data
  JobCharts charts;
  std::vector<WindowSummary> windows;  // provisional ones; later ones take their numbers
};

// The frames of one job's recordings of operations in, its verdict out. No I/O and no clock. Once
// all recordings are closed, the verdict is that of `Analyze` on the same frames.
class LiveAnalysis {
 public:
  LiveAnalysis(std::string job_id, const EngineOptions& options);
  ~LiveAnalysis();

  // Queues whole frames, which may hold anything. Recordings may begin at any time.
  void Add(uint64_t recording_id, std::string_view frames);
  void Close(uint64_t recording_id);
  // Nothing is heard of its agent, so its ranks' silence is no sign of their death.
  void SetOutOfTouch(uint64_t recording_id, bool out_of_touch);
  // Goes on without the recordings and the ranks that are awaited now, until they bring news.
  void StopWaiting();
  void AddDisturbance(const Disturbance& disturbance);

  // Reads queued frames, and analyses at most one window. Returns true if it could go on.
  bool Advance();
  // The bytes that are queued.
  size_t queued_bytes() const;
  size_t queued_bytes(uint64_t recording_id) const;
  // True if some ranks have more than a window needs, and it waits for the others.
  bool held_up() const;
  // Those of the windows analysed since the last call.
  std::vector<WindowSummary> TakeWindows();

  // These leave later verdicts as they would have been. `now_ns` is Unix time. A `thorough` look
  // also judges what no window has taken yet.
  JobLook Look(int64_t now_ns, bool thorough);
  // As if the input ended here.
  JobLook Conclude();

  // A checkpoint, which only the same version reads. `Load` gives null for any other.
  void Save(std::ostream& out) const;
  static std::unique_ptr<LiveAnalysis> Load(std::istream& in);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace laggard
