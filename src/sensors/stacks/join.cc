#include "sensors/stacks/join.h"

#include <algorithm>

#include "base/time.h"
#include "model/profile_names.h"

namespace laggard::stacks {
namespace {

// py-spy notes a change only at its next sample, and a file's time lags by a tick of the kernel.
constexpr int64_t kLookBackNs = 5 * kMillisecondNs;
constexpr int64_t kLookAheadNs = 15 * kMillisecondNs;

auto SameThreadAs(const SampledStack& one) {
  return [&one](const SampledStack& other) {
    return one.thread_id == other.thread_id || (one.main_thread && other.main_thread);
  };
}

// Removes the frames up to the innermost call of Python's interpreter loop, and says if it had one.
bool RemoveInterpreterFrames(std::vector<Frame>& frames) {
  const auto loop = std::find_if(frames.rbegin(), frames.rend(), [](const Frame& frame) {
    return frame.name.starts_with("_PyEval_EvalFrameDefault");
  });
  if (loop == frames.rend()) return false;
  frames.erase(frames.begin(), loop.base());
  return true;
}

// Of one thread's changes, which are at least one.
std::vector<Frame> FramesThroughout(const std::vector<const SampledStack*>& changes,
                                    int64_t from_ns, int64_t to_ns) {
  const auto time = [](const SampledStack* change) { return change->times_ns.front(); };
  const Frame brief{FrameKind::kNative, std::string(kBriefCalls)};
  auto next = std::ranges::upper_bound(changes, from_ns, {}, time);
  if (next == changes.begin()) return {brief};
  std::vector<Frame> frames = next[-1]->frames;
  bool moved = frames.empty();
  for (; next != changes.end() && time(*next) <= to_ns; ++next) {
    const std::vector<Frame>& later = (*next)->frames;
    auto [own, other] = std::ranges::mismatch(frames, later);
    moved = moved || own != frames.end() || other != later.end();
    if (own != frames.end() && other != later.end() && own->name == other->name &&
        own->file == other->file) {
      (own++)->line = 0;
    }
    frames.erase(own, frames.end());
  }
  if (moved) frames.push_back(brief);
  return frames;
}

}  // namespace

std::vector<SampledStack> JoinDumps(std::vector<SampledStack> before,
                                    std::vector<SampledStack> native,
                                    const std::vector<SampledStack>& after) {
  for (SampledStack& python : before) {
    const auto below = std::ranges::find_if(native, SameThreadAs(python));
    if (below == native.end()) continue;
    const auto later = std::ranges::find_if(after, SameThreadAs(python));
    const bool only_in_kernel = below->frames.size() == 1;
    if (later != after.end() && later->frames == python.frames &&
        (RemoveInterpreterFrames(below->frames) || only_in_kernel || python.frames.empty())) {
      python.frames.insert(python.frames.end(), below->frames.begin(), below->frames.end());
    }
    python.off_cpu = below->off_cpu;
    native.erase(below);
  }
  before.insert(before.end(), native.begin(), native.end());
  return before;
}

std::vector<SampledStack> JoinByTime(const PythonChanges& python,
                                     std::vector<SampledStack> native) {
  std::vector<SampledStack> joined;
  for (SampledStack& below : native) {
    std::vector<const SampledStack*> changes;
    for (const SampledStack& change : python.changes) {
      if (SameThreadAs(below)(change)) changes.push_back(&change);
    }
    const bool in_python = RemoveInterpreterFrames(below.frames) || below.main_thread;
    if (changes.empty() || !in_python) {
      joined.push_back(std::move(below));
      continue;
    }
    for (const int64_t time_ns : below.times_ns) {
      std::vector<Frame> frames =
          FramesThroughout(changes, time_ns - python.latest_start_ns - kLookBackNs,
                           time_ns - python.earliest_start_ns + kLookAheadNs);
      frames.insert(frames.end(), below.frames.begin(), below.frames.end());
      joined.push_back({below.thread_id, changes.back()->thread_name, std::move(frames), 1,
                        below.off_cpu, below.main_thread});
    }
  }
  return joined;
}

}  // namespace laggard::stacks
