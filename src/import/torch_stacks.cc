#include "import/torch_stacks.h"

#include <algorithm>
#include <limits>
#include <map>
#include <tuple>
#include <unordered_map>

#include "import/torch_spans.h"
#include "import/torch_trace_file.h"

namespace laggard {
namespace {

using Kind = TorchSpan::Kind;

constexpr size_t kMostDepth = 1024;  // deeper calls count as their caller's own time

struct Event {
  int64_t start_ns;
  int64_t end_ns;
  int64_t correlation;
  int64_t external_id;
  uint32_t frame;
  Kind kind;
};

struct Thread {
  std::string name;
  std::vector<Event> events;
};

// "pt_autograd_0", from "thread 3196065 (pt_autograd_0)".
std::string ThreadName(const std::string& label) {
  const size_t open = label.find(" (");
  if (label.starts_with("thread ") && open != std::string::npos && label.ends_with(')'))
    return label.substr(open + 2, label.size() - open - 3) + " thread";
  return label.empty() ? "other thread" : label;
}

class StackBuilder {
 public:
  StackBuilder() {
    stacks_.frames = {{FrameKind::kThread, "main thread"}};
    stacks_.nodes.resize(1);
  }

  void Add(const TorchSpan& span) {
    if (span.kind == Kind::kThreadName) {
      threads_[{span.process, span.thread}].name = span.name;
      return;
    }
    has_python_ |= span.kind == Kind::kPython;
    end_ns_ = std::max(end_ns_, span.end_ns);
    const bool on_gpu = span.kind == Kind::kKernel || span.kind == Kind::kCopy;
    (on_gpu ? gpu_work_ : threads_[{span.process, span.thread}].events)
        .push_back({span.start_ns, span.end_ns, span.correlation, span.external_id,
                    Intern(FrameOf(span.kind, span.name)), span.kind});
  }

  TracedStacks Finish(const TraceFileSummary& file) && {
    base_ns_ = file.BaseFor(end_ns_);
    // The first thread of a process has its number. A trace may lack it, or be renumbered.
    const auto main = std::ranges::max_element(threads_, {}, [](const auto& entry) {
      const auto& [ids, thread] = entry;
      return std::pair(ids.first == ids.second && !thread.events.empty(), thread.events.size());
    });
    for (auto& [ids, thread] : threads_) {
      if (thread.events.empty()) continue;
      Sweep(thread.events, &thread == &main->second
                               ? TracedStacks::kMainThreadFrame
                               : Intern({FrameKind::kThread, ThreadName(thread.name)}));
      thread.events = std::vector<Event>();
    }
    for (const Event& work : gpu_work_) {
      stacks_.gpu.push_back(
          {base_ns_ + work.start_ns, base_ns_ + work.end_ns, Child(LauncherOf(work), work.frame)});
    }
    std::ranges::sort(stacks_.cpu, {}, &TracedStacks::Span::start_ns);
    std::ranges::sort(stacks_.gpu, {}, &TracedStacks::Span::start_ns);
    stacks_.notes = file.notes;
    if (!has_python_) {
      stacks_.notes.emplace_back(
          "Python functions: the traces have none. Pass with_stack=True to torch.profiler.");
    }
    return std::move(stacks_);
  }

 private:
  struct Open {
    int64_t end_ns;
    uint32_t frame;
    uint32_t node;
  };
  struct Call {
    uint32_t node;
    int64_t external_id;
    bool alone;  // nothing on its thread holds it
  };

  uint32_t Intern(Frame frame) {
    const auto [place, added] = frame_ids_.try_emplace(
        {frame.kind, frame.line, frame.name, frame.file}, stacks_.frames.size());
    if (added) stacks_.frames.push_back(std::move(frame));
    return place->second;
  }

  uint32_t Child(uint32_t parent, uint32_t frame) {
    const auto [place, added] =
        children_.try_emplace(uint64_t{parent} << 32 | frame, stacks_.nodes.size());
    if (added) stacks_.nodes.push_back({parent, frame});
    return place->second;
  }

  // The stack at a moment is every event that holds it, in order of start. Events need not nest: an
  // annotation begins in one call and ends in another.
  void Sweep(std::vector<Event>& events, uint32_t thread_frame) {
    std::ranges::stable_sort(events, {}, [](const Event& event) {
      return std::tuple(event.start_ns, -event.end_ns, event.kind);
    });
    constexpr int64_t kNever = std::numeric_limits<int64_t>::max();
    std::vector<Open> open = {{kNever, thread_frame, Child(TracedStacks::kRoot, thread_frame)}};
    int64_t now_ns = events.front().start_ns;
    const auto advance = [&](int64_t to_ns) {
      // Between its events the main thread runs code that was not traced. Others are idle then.
      if (to_ns > now_ns && (open.size() > 1 || thread_frame == TracedStacks::kMainThreadFrame))
        stacks_.cpu.push_back({base_ns_ + now_ns, base_ns_ + to_ns, open.back().node});
      now_ns = to_ns;
    };
    const auto close_before = [&](int64_t ns) {
      while (true) {
        auto first =
            std::ranges::min_element(open.rbegin(), open.rend(), {}, &Open::end_ns).base() - 1;
        if (first->end_ns >= ns) return;
        advance(first->end_ns);
        for (first = open.erase(first); first != open.end(); ++first)
          first->node = Child((first - 1)->node, first->frame);
      }
    };
    for (const Event& event : events) {
      // With stamps in whole microseconds, a short call may lie on the very end of its caller.
      close_before(event.start_ns + (event.end_ns > event.start_ns ? 1 : 0));
      advance(event.start_ns);
      const uint32_t node = Child(open.back().node, event.frame);
      if (event.kind == Kind::kCudaCall) {
        calls_.try_emplace(event.correlation, node, event.external_id, open.size() == 1);
      } else if (event.kind != Kind::kPython) {
        operators_.try_emplace(event.external_id, node);
      }
      if (open.size() < kMostDepth) open.push_back({event.end_ns, event.frame, node});
    }
    close_before(kNever);
  }

  // Some versions put the correlation id where the operator's belongs.
  std::optional<uint32_t> OperatorOf(int64_t external_id, int64_t correlation) const {
    const auto found = operators_.find(external_id);
    if (external_id <= 0 || external_id == correlation || found == operators_.end())
      return std::nullopt;
    return found->second;
  }

  uint32_t LauncherOf(const Event& work) {
    const auto found = calls_.find(work.correlation);
    if (work.correlation >= 0 && found != calls_.end()) {
      // Some versions number a call's thread in another way than its operator's.
      const Call& call = found->second;
      const auto node = call.alone ? OperatorOf(call.external_id, work.correlation) : std::nullopt;
      return node ? Child(*node, stacks_.nodes[call.node].frame) : call.node;
    }
    if (const auto node = OperatorOf(work.external_id, work.correlation)) return *node;
    return Child(TracedStacks::kRoot, Intern({FrameKind::kOperator, "[launch not in the trace]"}));
  }

  TracedStacks stacks_;
  std::map<std::pair<std::string, std::string>, Thread> threads_;  // by process and thread
  std::vector<Event> gpu_work_;
  std::map<std::tuple<FrameKind, int32_t, std::string, std::string>, uint32_t> frame_ids_;
  std::unordered_map<uint64_t, uint32_t> children_;
  std::unordered_map<int64_t, Call> calls_;          // by correlation id
  std::unordered_map<int64_t, uint32_t> operators_;  // by external id
  int64_t end_ns_ = 0;
  int64_t base_ns_ = 0;
  bool has_python_ = false;
};

}  // namespace

TracedStacks ReadTracedStacks(const TraceSelection& selection) {
  StackBuilder builder;
  const auto add = [&](std::string_view text) {
    if (selection.shares_file && selection.merged_rank &&
        IsOfAnotherRank(text, *selection.merged_rank))
      return true;
    const std::optional<TorchSpan> span = ParseTorchSpan(text);
    if (span && span->kind == Kind::kDamaged) return false;
    if (span && (!selection.shares_file || span->merged_rank == selection.merged_rank))
      builder.Add(*span);
    return true;
  };
  const TraceFileSummary file = WalkTraceFile(selection.path, {.event = add});
  return std::move(builder).Finish(file);
}

}  // namespace laggard
