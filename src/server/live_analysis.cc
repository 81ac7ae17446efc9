#include "server/live_analysis.h"

#include <algorithm>
#include <utility>

#include "base/parallel.h"
#include "base/text.h"
#include "diagnosis/live_verdict.h"
#include "server/live_state.h"

namespace laggard {
namespace {

// Agents post each second, and one post may be late.
constexpr int64_t kAgentLagNs = 3 * kSecondNs;

void EndRecording(recording::BlockDecoder& decoder, size_t process, JobWindows& windows) {
  Block block;
  decoder.NoteEnd(block);
  if (decoder.Give(block, 0)) windows.Add(process, block);
  windows.Close(process);
}

void Append(std::vector<WindowSummary> later, std::vector<WindowSummary>& summaries) {
  std::ranges::move(later, std::back_inserter(summaries));
}

}  // namespace

LiveRecording& LiveAnalysis::State::RecordingOf(uint64_t id) {
  const auto [entry, is_new] = recording_by_id.try_emplace(id, recordings.size());
  if (is_new) recordings.emplace_back();
  return recordings[entry->second];
}

std::vector<bool> LiveAnalysis::State::AbsentFromLooks() {
  std::vector<bool> absent;
  for (const size_t index : recording_by_process) {
    const LiveRecording& own = recordings[index];
    absent.push_back(!own.closed && (own.left_behind || own.out_of_touch));
  }
  return absent;
}

void LiveAnalysis::State::Admit() {
  for (size_t index = 0; index < recordings.size(); ++index) {
    LiveRecording& own = recordings[index];
    if (own.process) continue;
    const std::optional<Process> process = own.frames.FindProcess(own.reader);
    own.frames.DropBefore(own.reader.offset);
    if (!process) continue;
    own.process = windows.AddProcess(*process);
    hangs.AddProcess(*process);
    network.AddProcess(*process);
    recording_by_process.push_back(index);
    awaits_all_ranks = !windows.started();
    preview.reset();
  }
}

void LiveAnalysis::State::Watch(size_t process, const Block& block) {
  hangs.Add(process, block);
  network.Add(process, block);
  if (!block.operations.empty()) OfProcess(process).left_behind = false;
}

void LiveAnalysis::State::Read(LiveRecording& own) {
  thread_local Block block;
  const size_t process = *own.process;
  while (own.unread_bytes() > 0 && windows.OperationsWanted(process) > 0) {
    const uint64_t limit = own.watch_reader ? own.watch_reader->offset : own.frames.end();
    if (own.frames.Next(own.reader, limit, block)) {
      windows.Add(process, block);
      if (!own.watch_reader) Watch(process, block);
    }
    if (own.reader.offset == limit) own.watch_reader.reset();
  }
  if (own.closed && own.unread_bytes() == 0 && windows.OperationsWanted(process) > 0) {
    EndRecording(own.reader.decoder, process, windows);
    own.ended = true;
  }
  own.frames.DropBefore(preview ? std::min(own.reader.offset, preview->readers[process].offset)
                                : own.reader.offset);
}

// Gives the windows what they want of the queued frames.
void LiveAnalysis::State::Read() {
  Admit();
  std::vector<LiveRecording*> due;
  for (LiveRecording& own : recordings) {
    const bool has_news = own.unread_bytes() > 0 || own.closed != own.ended;
    if (own.process && has_news && windows.OperationsWanted(*own.process) > 0) due.push_back(&own);
  }
  ParallelFor(due.size(), [&](size_t i) { Read(*due[i]); });
  queued_bytes = 0;
  for (const LiveRecording& own : recordings) queued_bytes += own.unread_bytes();
}

// Shows the hang watch the frames that the windows do not want yet.
void LiveAnalysis::State::WatchAll() {
  if (queued_bytes == 0) return;
  ParallelFor(recording_by_process.size(), [&](size_t process) {
    thread_local Block block;
    LiveRecording& own = OfProcess(process);
    if (own.unread_bytes() == 0) return;
    if (!own.watch_reader) own.watch_reader = own.reader;
    while (own.frames.Next(*own.watch_reader, own.frames.end(), block)) Watch(process, block);
  });
}

LivePreview LiveAnalysis::State::NewPreview() {
  LivePreview copy{JobWindows(windows, true)};
  for (const size_t index : recording_by_process) copy.readers.push_back(recordings[index].reader);
  return copy;
}

// Returns true if frames are left that it has no room for.
bool LiveAnalysis::State::Feed(LivePreview& copy, bool closing) {
  ParallelFor(copy.readers.size(), [&](size_t process) {
    thread_local Block block;
    const LiveRecording& own = OfProcess(process);
    while (copy.windows.OperationsWanted(process) > 0) {
      if (own.frames.Next(copy.readers[process], own.frames.end(), block)) {
        copy.windows.Add(process, block);
        continue;
      }
      if (own.closed || closing) EndRecording(copy.readers[process].decoder, process, copy.windows);
      break;
    }
  });
  for (size_t process = 0; process < copy.readers.size(); ++process) {
    if (copy.readers[process].offset < OfProcess(process).frames.end()) return true;
  }
  return false;
}

JobWindows LiveAnalysis::State::JudgeAhead(std::vector<WindowSummary>& summaries) {
  const std::vector<bool> absent = AbsentFromLooks();
  for (size_t process = 0; preview && process < absent.size(); ++process) {
    if (preview->absent[process] && !absent[process]) preview.reset();
  }
  bool worth_keeping = preview.has_value();
  if (!preview) preview = NewPreview();
  preview->absent = absent;
  // Where the real windows can go on, reading far ahead would only do their work twice.
  for (bool reads_on = true; reads_on;) {
    const bool needs_room = Feed(*preview, false) && held_up;
    const bool judged = JudgeOlderPart(preview->windows, absent, step_s, needs_room);
    worth_keeping |= judged;
    reads_on = needs_room && judged;
  }
  Append(preview->windows.TakeSummaries(), preview->summaries);
  summaries = preview->summaries;
  JobWindows latest =
      worth_keeping ? JobWindows(preview->windows, true) : std::move(preview->windows);
  if (!worth_keeping) preview.reset();
  JudgeLatestPart(latest, absent, step_s);
  Append(latest.TakeSummaries(), summaries);
  return latest;
}

JobLook LiveAnalysis::State::Describe(const JobWindows& judged, std::optional<int64_t> now_ns) {
  Hearing hearing;
  for (const size_t index : recording_by_process) {
    const LiveRecording& own = recordings[index];
    hearing.out_of_touch.push_back(own.out_of_touch && !own.closed);
    if (!own.closed) hearing.lag_ns = kAgentLagNs;
  }
  JobLook look{.report = judged.Report(hangs.Findings(now_ns, hearing), network)};
  JobReport& report = look.report;
  for (size_t i = 0; i < report.findings.size(); ++i)
    report.findings[i].id = static_cast<int32_t>(i + 1);
  look.ongoing = Ongoing(report, judged);
  look.charts = judged.Charts(report, network, hangs, now_ns, hearing);
  if (const size_t away = std::ranges::count(hearing.out_of_touch, true); away > 0) {
    report.blind_spots.push_back(Plural(away, "recording") +
                                 " whose agent is out of touch, so the latest part is missing.");
  }
  const size_t nameless = std::ranges::count_if(
      recordings, [](const LiveRecording& own) { return !own.process && own.frames.end() > 0; });
  if (nameless > 0) {
    report.blind_spots.push_back(
        Plural(nameless, "recording") +
        " that could not be read, with no sound block that names the process.");
  }
  return look;
}

LiveAnalysis::LiveAnalysis(std::string job_id, const EngineOptions& options)
    : state_(std::make_unique<State>(JobWindows(std::move(job_id), options))) {}

LiveAnalysis::~LiveAnalysis() = default;

void LiveAnalysis::Add(uint64_t recording_id, std::string_view frames) {
  LiveRecording& own = state_->RecordingOf(recording_id);
  if (own.closed) return;
  own.frames.Add(frames);
  state_->queued_bytes += frames.size();
}

void LiveAnalysis::Close(uint64_t recording_id) { state_->RecordingOf(recording_id).closed = true; }

void LiveAnalysis::SetOutOfTouch(uint64_t recording_id, bool out_of_touch) {
  state_->RecordingOf(recording_id).out_of_touch = out_of_touch;
}

void LiveAnalysis::StopWaiting() {
  State& state = *state_;
  state.Read();
  state.awaits_all_ranks = false;
  for (LiveRecording& own : state.recordings)
    own.left_behind = own.process && state.windows.OperationsWanted(*own.process) > 0;
}

void LiveAnalysis::AddDisturbance(const Disturbance& disturbance) {
  state_->windows.AddDisturbance(disturbance);
  if (state_->preview) state_->preview->windows.AddDisturbance(disturbance);
}

// The last window is left to Conclude, since more recordings may yet begin.
bool LiveAnalysis::Advance() {
  State& state = *state_;
  state.Read();
  JobWindows& windows = state.windows;
  bool any_full = false;
  bool awaits = false;
  std::vector<bool> absent(windows.process_count());
  for (size_t process = 0; process < absent.size(); ++process) {
    any_full |= windows.IsFull(process);
    if (windows.OperationsWanted(process) == 0) continue;
    absent[process] = state.OfProcess(process).left_behind;
    awaits |= !absent[process];
  }
  state.held_up = any_full && (awaits || (state.awaits_all_ranks && !windows.HasAllRanks()));
  if (!any_full || state.held_up) return false;
  state.awaits_all_ranks = false;
  state.preview.reset();
  windows.AnalyseNextWindow(absent);
  return true;
}

size_t LiveAnalysis::queued_bytes() const { return state_->queued_bytes; }

size_t LiveAnalysis::queued_bytes(uint64_t recording_id) const {
  const auto entry = state_->recording_by_id.find(recording_id);
  return entry == state_->recording_by_id.end() ? 0
                                                : state_->recordings[entry->second].unread_bytes();
}

bool LiveAnalysis::held_up() const { return state_->held_up; }

std::vector<WindowSummary> LiveAnalysis::TakeWindows() { return state_->windows.TakeSummaries(); }

JobLook LiveAnalysis::Look(int64_t now_ns, bool thorough) {
  State& state = *state_;
  if (thorough && std::ranges::all_of(state.recordings, &LiveRecording::closed)) return Conclude();
  state.Read();
  state.WatchAll();
  thorough = thorough && IsWorthJudgingAhead(state.windows);
  if (!thorough && state.windows.started()) return state.Describe(state.windows, now_ns);
  std::vector<WindowSummary> summaries;
  JobWindows judged = thorough ? state.JudgeAhead(summaries) : JobWindows(state.windows, false);
  judged.UpdateLayout();
  JobLook look = state.Describe(judged, now_ns);
  look.windows = std::move(summaries);
  if (look.report.steps) state.step_s = look.report.steps->p50_s;
  if (look.report.operations == 0) look.report.no_verdict = "No operation has been judged yet.";
  return look;
}

JobLook LiveAnalysis::Conclude() {
  State& state = *state_;
  state.Read();
  state.WatchAll();
  const std::vector<bool> absent = state.AbsentFromLooks();
  LivePreview copy = state.NewPreview();
  do {
    state.Feed(copy, true);
  } while (copy.windows.AnalyseNextWindow(absent));
  JobLook look = state.Describe(copy.windows, std::nullopt);
  look.windows = copy.windows.TakeSummaries();
  return look;
}

}  // namespace laggard
