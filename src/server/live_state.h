#pragma once

// The inside of LiveAnalysis.

#include <map>
#include <optional>
#include <vector>

#include "diagnosis/hang_watch.h"
#include "diagnosis/job_windows.h"
#include "recording/frame_queue.h"
#include "server/live_analysis.h"

namespace laggard {

struct LiveRecording {
  recording::FrameQueue frames;
  recording::FrameQueue::Reader reader;  // for the windows
  // Where the hang watch stands, while it is ahead of `reader`.
  std::optional<recording::FrameQueue::Reader> watch_reader;
  std::optional<size_t> process;  // once it has said who wrote it
  bool closed = false;
  bool ended = false;  // closed, and all given to the windows
  bool out_of_touch = false;
  bool left_behind = false;

  size_t unread_bytes() const { return frames.end() - reader.offset; }
};

// A copy of the windows that has read ahead, and judged what has grown old since the last real one.
struct LivePreview {
  JobWindows windows;
  std::vector<recording::FrameQueue::Reader> readers;  // by process
  std::vector<bool> absent;                            // by process: it went on without them
  std::vector<WindowSummary> summaries;
};

struct LiveAnalysis::State {
  JobWindows windows;
  HangWatch hangs;
  NetworkPaths network;
  std::vector<LiveRecording> recordings;
  std::map<uint64_t, size_t> recording_by_id;
  std::vector<size_t> recording_by_process;
  std::optional<LivePreview> preview;
  std::optional<double> step_s;  // at the last look
  size_t queued_bytes = 0;
  bool awaits_all_ranks = true;
  bool held_up = false;

  LiveRecording& RecordingOf(uint64_t id);
  LiveRecording& OfProcess(size_t process) { return recordings[recording_by_process[process]]; }
  std::vector<bool> AbsentFromLooks();

  void Admit();
  void Read();
  void Read(LiveRecording& own);
  void Watch(size_t process, const Block& block);
  void WatchAll();
  LivePreview NewPreview();
  bool Feed(LivePreview& copy, bool closing);
  JobWindows JudgeAhead(std::vector<WindowSummary>& summaries);
  JobLook Describe(const JobWindows& judged, std::optional<int64_t> now_ns);
};

}  // namespace laggard
