#include "sensors/stacks/deep_sampler.h"

#include <algorithm>
#include <optional>

#include "base/unix_clock.h"
#include "sensors/stacks/join.h"
#include "sensors/stacks/steady_sampler.h"

namespace laggard::stacks {
namespace {

using namespace std::chrono_literals;
using Clock = ToolProcess::Clock;

constexpr const char* kBurstHz = "50";
constexpr const char* kPythonHzInBurst = "100";
// With a burst's length this stays below the 8 s after which a stopped rank would be a hang.
constexpr auto kLongestEnding = 3s;
constexpr auto kLongestDump = 3s;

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

// `py-spy record --native` would hold all threads while it loads symbols: a second, for PyTorch's.
void DeepSampler::Burst(std::chrono::seconds length) {
  if (const std::string why = WhyNoNativeStacks(); !why.empty()) {
    const int64_t now_ns = UnixNowNs();
    return Give(
        {{.kind = ProfileKind::kCpuBurst, .start_ns = now_ns, .end_ns = now_ns, .notes = {why}}});
  }
  Samples samples{{.kind = ProfileKind::kCpuBurst, .start_ns = UnixNowNs(), .disturbing = true}};
  Profile& profile = samples.profile;
  profile.end_ns = profile.start_ns + std::chrono::nanoseconds(length).count();
  sink_(profile);

  PythonChanges python{.earliest_start_ns = UnixNowNs()};
  std::optional<ToolProcess> py_spy;
  if (WhyNoPythonStacks(target_, tools_).empty()) {
    py_spy.emplace(
        std::vector<std::string>{tools_.py_spy, "record", "--nonblocking", "--idle", "--threads",
                                 "--full-filenames", "--format", "chrometrace", "--output",
                                 kToolResultPath, "--rate", kPythonHzInBurst, "--pid",
                                 std::to_string(target_.pid())},
        length + 2 * kLongestEnding);
  }
  samples.stacks = Unwind(length, profile);
  if (py_spy) Await(*py_spy, 0s);
  profile.end_ns = UnixNowNs();
  if (py_spy) {
    if (const std::string failure = py_spy->Failure(); !failure.empty())
      profile.notes.push_back(PySpyFailureNote(failure));
    python.changes = ParseChanges(py_spy->Result(), main_id_);
    if (!python.changes.empty())
      python.latest_start_ns = py_spy->ResultTimeNs() - python.changes.back().times_ns.front();
  }
  samples.stacks = JoinByTime(python, std::move(samples.stacks));
  Give(std::move(samples));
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
  return ParseFolded(tool.Output(), target_.pid(), /*native=*/true);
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
    samples.stacks = JoinDumps(std::move(samples.stacks), std::move(unwound), after);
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
