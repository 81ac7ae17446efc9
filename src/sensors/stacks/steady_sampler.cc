#include "sensors/stacks/steady_sampler.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/unix_clock.h"

namespace laggard::stacks {
namespace {

using namespace std::chrono_literals;
using Clock = ToolProcess::Clock;

// py-spy's pauses are exponential. Two at a sample a second last this long once in 200,000 times.
constexpr auto kLongestEnding = 15s;
constexpr double kMostUnknownShare = 0.2;
constexpr int kFewestStretchesBetweenLearning = 4;
// py-spy tries twenty times before it fails, which costs half a second of CPU.
constexpr auto kPauseAfterFailure = 1s;
constexpr int kMostFailuresCounted = 6;  // each makes the pause four times as long

}  // namespace

std::string WhyNoPythonStacks(const Target& target, const Tools& tools) {
  if (std::string why = target.WhyUnreadable(); !why.empty()) return why;
  if (target.PythonBinary().empty()) {
    return "The job is not in Python, so its stacks are taken only when a finding opens, and in a "
           "hang.";
  }
  return tools.py_spy.empty() ? "No Python stacks: py-spy was not found. Install it (pip install "
                                "py-spy), or give its path in LAGGARD_PY_SPY."
                              : "";
}

std::string PySpyFailureNote(const std::string& failure) {
  const bool of_version = failure.find("version") != std::string::npos ||
                          failure.find("interpreter") != std::string::npos;
  return fmt::format("Python stacks are missing, since py-spy failed: {}. {}", failure,
                     of_version ? "Give a py-spy that knows this Python in LAGGARD_PY_SPY."
                                : "Try `py-spy dump --pid PID`, or another in LAGGARD_PY_SPY.");
}

void SteadySampler::Stretch::End() {
  profile_.end_ns = std::max(UnixNowNs(), profile_.start_ns + 1);
  if (all_) all_->Interrupt();
  if (on_cpu_) on_cpu_->Interrupt();
  const std::optional<int64_t> runnable_ns = target_->MainThreadRunnableNs();
  if (runnable_ns && runnable_before_ns_) {
    main_off_share_ = 1 - static_cast<double>(*runnable_ns - *runnable_before_ns_) /
                              (profile_.end_ns - profile_.start_ns);
  }
}

SteadySampler::SteadySampler(Target target, int64_t main_id, Tools tools)
    : target_(std::move(target)), main_id_(main_id), tools_(std::move(tools)) {}

SteadySampler::Stretch SteadySampler::Begin(uint64_t hz, std::chrono::seconds length,
                                            bool thorough) {
  Stretch stretch;
  stretch.target_ = &target_;
  stretch.profile_.start_ns = UnixNowNs();
  stretch.runnable_before_ns_ = target_.MainThreadRunnableNs();
  const std::string why = Clock::now() < next_try_ ? failure_ : WhyNoPythonStacks(target_, tools_);
  if (!target_.IsAlive()) return stretch;
  if (!why.empty()) {
    stretch.profile_.notes.push_back(why);
    return stretch;
  }
  std::vector<std::string> command = {tools_.py_spy,
                                      "record",
                                      "--nonblocking",
                                      "--threads",
                                      "--full-filenames",
                                      "--format",
                                      "raw",
                                      "--output",
                                      kToolResultPath,
                                      "--rate",
                                      std::to_string(hz),
                                      "--pid",
                                      std::to_string(target_.pid())};
  ++stretches_since_learning_;
  if (thorough ||
      (has_new_lines_ && stretches_since_learning_ >= kFewestStretchesBetweenLearning)) {
    stretch.on_cpu_ = std::make_unique<ToolProcess>(command, length + kLongestEnding);
    stretches_since_learning_ = 0;
  }
  command.emplace_back("--idle");
  stretch.all_ = std::make_unique<ToolProcess>(command, length + kLongestEnding);
  return stretch;
}

Profile SteadySampler::Collect(Stretch stretch) {
  Profile& profile = stretch.profile_;
  if (!stretch.all_) return std::move(profile);
  const auto deadline = Clock::now() + kLongestEnding;
  const auto read = [&](ToolProcess& tool) {
    if (!tool.AwaitEnd(deadline)) tool.Kill();
    return ParseFolded(tool.Result(), main_id_, /*native=*/false);
  };
  std::vector<SampledStack> stacks = read(*stretch.all_);
  if (const std::string failure = stretch.all_->Failure(); !failure.empty()) {
    failure_ = PySpyFailureNote(failure);
    next_try_ = Clock::now() + kPauseAfterFailure * (1 << (2 * failures_in_row_));
    failures_in_row_ = std::min(failures_in_row_ + 1, kMostFailuresCounted);
    if (target_.IsAlive()) profile.notes.push_back(failure_);
    return std::move(profile);
  }
  failures_in_row_ = 0;
  if (stretch.on_cpu_) {
    const std::vector<SampledStack> on_cpu = read(*stretch.on_cpu_);
    if (stretch.on_cpu_->Failure().empty()) off_cpu_.Learn(stacks, on_cpu);
  }
  has_new_lines_ = off_cpu_.UnknownShare(stacks) > kMostUnknownShare;
  off_cpu_.Mark(stacks, stretch.main_off_share_);
  // py-spy ends by itself when the process does.
  profile.end_ns = std::clamp(stretch.all_->ResultTimeNs(), profile.start_ns + 1, profile.end_ns);
  Fill(stacks, profile);
  return std::move(profile);
}

}  // namespace laggard::stacks
