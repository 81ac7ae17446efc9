#include "sensors/stacks/deep_sampler.h"

#include <algorithm>

#include "sensors/stacks/off_cpu.h"
#include "sensors/stacks/steady_sampler.h"

namespace laggard::stacks {
namespace {

using namespace std::chrono_literals;
using Clock = ToolProcess::Clock;

constexpr const char* kBurstHz = "50";
// With a burst's length this stays below the 8 s after which a stopped rank would be a hang.
constexpr auto kLongestEnding = 3s;
constexpr auto kLongestDump = 3s;
constexpr uint64_t kFewestSamplesInCollector = 3;

bool ShowsCollector(const std::vector<SampledStack>& stacks) {
  uint64_t samples = 0;
  for (const SampledStack& stack : stacks) {
    if (std::ranges::count(stack.frames, "gc_collect_main", &Frame::name) > 0)
      samples += stack.count;
  }
  return samples >= kFewestSamplesInCollector;
}

// Puts below each Python stack the native frames that it has called, and adds the threads that run
// no Python. A thread that has moved from `before` to `after` keeps only its Python frames.
std::vector<SampledStack> Join(std::vector<SampledStack> before, std::vector<SampledStack> native,
                               const std::vector<SampledStack>& after) {
  const auto same_thread_as = [](const SampledStack& one) {
    return [&one](const SampledStack& other) {
      return one.thread_id == other.thread_id || (one.main_thread && other.main_thread);
    };
  };
  for (SampledStack& python : before) {
    const auto below = std::ranges::find_if(native, same_thread_as(python));
    if (below == native.end()) continue;
    const auto later = std::ranges::find_if(after, same_thread_as(python));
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

}  // namespace

DeepSampler::DeepSampler(Target target, int64_t main_id, Tools tools, Sink sink,
                         std::function<bool()> must_end)
    : target_(std::move(target)),
      main_id_(main_id),
      tools_(std::move(tools)),
      sink_(std::move(sink)),
      must_end_(std::move(must_end)) {}

std::string DeepSampler::WhyNoNativeStacks() const {
  if (std::string why = target_.WhyUnreadable(); !why.empty()) return why;
  if (std::string why = target_.WhyUnstoppable(); !why.empty()) return why;
  return tools_.unwinder.empty() ? "No native stacks: laggard-unwind is missing. It belongs in "
                                   "../libexec from the laggard program."
                                 : "";
}

void DeepSampler::Burst(std::chrono::seconds length) {
  if (const std::string why = WhyNoNativeStacks(); !why.empty()) {
    const int64_t now_ns = UnixNowNs();
    return Give(
        {{.kind = ProfileKind::kCpuBurst, .start_ns = now_ns, .end_ns = now_ns, .notes = {why}}});
  }
  if (!WhyNoPythonStacks(target_, tools_).empty()) return Give(BurstWithElfutils(length));
  const auto without_python = [&](Samples samples, const char* note) {
    for (SampledStack& stack : samples.stacks) RemoveInterpreterFrames(stack.frames);
    samples.profile.notes.emplace_back(note);
    Give(std::move(samples));
  };
  // py-spy swallows a real-time signal that comes as it attaches.
  if (target_.CatchesRealTimeSignals()) {
    return without_python(BurstWithElfutils(length),
                          "Native stacks lack their Python frames: the job handles real-time "
                          "signals, which py-spy could lose.");
  }
  if (!HasSymbolTable(target_.PythonBinary())) {
    length = std::max(1s, length * 2 / 3);
    Samples samples = BurstWithElfutils(length);
    if (ShowsCollector(samples.stacks)) {
      return without_python(std::move(samples),
                            "Native stacks lack their Python frames: py-spy cannot see the "
                            "garbage collector in a Python that is stripped of its symbols. One "
                            "that has them, such as conda's, shows both.");
    }
    if (must_end_()) return;
  }
  Give(BurstWithPySpy(length));
}

Profile DeepSampler::Announce(std::chrono::seconds length) {
  Profile profile{.kind = ProfileKind::kCpuBurst, .start_ns = UnixNowNs(), .disturbing = true};
  profile.end_ns = profile.start_ns + std::chrono::nanoseconds(length).count();
  sink_(profile);
  return profile;
}

DeepSampler::Samples DeepSampler::BurstWithPySpy(std::chrono::seconds length) {
  Samples samples{Announce(length)};
  ToolProcess tool({tools_.py_spy, "record", "--native", "--idle", "--threads", "--full-filenames",
                    "--format", "raw", "--output", kToolResultPath, "--rate", kBurstHz, "--pid",
                    std::to_string(target_.pid())},
                   length + kLongestEnding);
  Await(tool, length);
  samples.profile.end_ns = UnixNowNs();
  samples.stacks = ParseFolded(tool.Result(), main_id_, /*has_native=*/true);
  MarkBlockingCalls(samples.stacks);
  if (const std::string failure = tool.Failure(); !failure.empty()) {
    samples.profile.notes.push_back("A burst of native stacks is missing, since py-spy failed: " +
                                    failure + ". It needs ptrace, and a Python that it knows.");
  }
  return samples;
}

DeepSampler::Samples DeepSampler::BurstWithElfutils(std::chrono::seconds length) {
  Samples samples{Announce(length)};
  samples.stacks = Unwind(length, samples.profile);
  samples.profile.end_ns = UnixNowNs();
  return samples;
}

std::vector<SampledStack> DeepSampler::Unwind(std::chrono::seconds length, Profile& profile) {
  const std::chrono::seconds longest = length == 0s ? kLongestDump : length;
  ToolProcess tool(
      {tools_.unwinder, std::to_string(target_.pid()), kBurstHz, std::to_string(length.count())},
      longest + kLongestEnding);
  Await(tool, longest);
  if (const std::string failure = tool.Failure(); !failure.empty()) {
    profile.notes.push_back(
        "Native stacks are missing, since laggard-unwind failed: " + failure + "." +
        (failure.starts_with("ptrace") ? " Allow ptrace; with Docker, use --cap-add SYS_PTRACE."
                                       : ""));
  }
  return ParseFolded(tool.Output(), target_.pid(), /*has_native=*/true);
}

std::vector<SampledStack> DeepSampler::DumpPython(Profile& profile) {
  // Reading a stack that moves can fail.
  constexpr int kTries = 3;
  std::string failure;
  for (int tries = 0; tries < kTries; ++tries) {
    ToolProcess tool({tools_.py_spy, "dump", "--nonblocking", "--json", "--full-filenames", "--pid",
                      std::to_string(target_.pid())},
                     kLongestDump);
    if (!tool.AwaitEnd(Clock::now() + kLongestDump)) tool.Kill();
    failure = tool.Failure();
    if (failure.empty()) return ParseDump(tool.Output(), main_id_);
    if (must_end_()) break;
  }
  profile.notes.push_back(PySpyFailureNote(failure));
  return {};
}

// `py-spy dump --native` would hold all threads while it loads symbols, the plugin's too, and for
// good if one is in an uninterruptible wait.
void DeepSampler::Dump(bool native) {
  Samples samples{{.kind = ProfileKind::kHang, .start_ns = UnixNowNs()}};
  Profile& profile = samples.profile;
  if (WhyNoPythonStacks(target_, tools_).empty()) samples.stacks = DumpPython(profile);
  if (const std::string why = native ? WhyNoNativeStacks() : ""; !why.empty()) {
    profile.notes.push_back(why);
  } else if (native) {
    std::vector<SampledStack> unwound = Unwind(0s, profile);
    const auto after = samples.stacks.empty() ? samples.stacks : DumpPython(profile);
    samples.stacks = Join(std::move(samples.stacks), std::move(unwound), after);
  }
  profile.end_ns = UnixNowNs();
  Give(std::move(samples));
}

void DeepSampler::Await(ToolProcess& tool, std::chrono::seconds until_interrupt) {
  for (const auto end = Clock::now() + until_interrupt; Clock::now() < end && !must_end_();) {
    if (tool.AwaitEnd(std::min(end, Clock::now() + 100ms))) return;
  }
  tool.Interrupt();
  if (!tool.AwaitEnd(Clock::now() + kLongestEnding)) tool.Kill();
}

void DeepSampler::Give(Samples samples) {
  Profile& profile = samples.profile;
  // A process that has gone explains any failure.
  if (samples.stacks.empty() && !target_.IsAlive()) profile.notes.clear();
  Fill(samples.stacks, profile);
  if (profile.disturbing || !profile.stacks.empty() || !profile.notes.empty()) sink_(profile);
}

}  // namespace laggard::stacks
