// What sampling stacks all the time costs a synchronised job of Python ranks that fills every core.

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <fstream>
#include <iterator>
#include <stdexcept>
#include <thread>

#include "agent/stack_profiler.h"
#include "base/parallel.h"
#include "base/parse_number.h"
#include "base/scratch_folder.h"
#include "base/time.h"
#include "recording/reader.h"

namespace laggard {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr double kMostSlowdown = 0.005;
constexpr size_t kMostRanks = 8;
// Just short of the stretches in which a new rank is sampled faster, so that the start of the first
// ordinary one is measured.
constexpr auto kOpening = 5900ms;
// A py-spy's CPU time counts only then.
constexpr auto kUntilOpeningIsCollected = 2s;
constexpr const char* kUsage =
    "usage: stack_cost [PAIRS [SECONDS]]\n"
    "Samples one job for SECONDS (20, the longest stretch) and leaves it alone for as long, PAIRS\n"
    "times (3). LAGGARD_STACKS_HZ sets the rate. It needs an idle machine.\n";

int64_t NowNs() { return std::chrono::nanoseconds(Clock::now().time_since_epoch()).count(); }

struct Phase {
  int64_t start_ns = 0;
  int64_t end_ns = 0;
};

// Each step is 20 ms of a rank's CPU time, so the cores' speed adds no noise.
class Job {
 public:
  Job(const fs::path& folder, size_t ranks) : folder_(folder) {
    const std::string count = std::to_string(ranks);
    const std::string tracer = std::to_string(getpid());
    const std::vector<const char*> words = {
        "python3", LAGGARD_PYTHON_JOB, LAGGARD_TOY_NCCL, folder.c_str(), "--cpu-ms", "20",
        "--ranks", count.c_str(),      "--tracer",       tracer.c_str(), nullptr};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, (folder / "steps").c_str(),
                                     O_WRONLY | O_CREAT, 0600);
    const int error = posix_spawnp(&pid_, words[0], &actions, nullptr,
                                   const_cast<char* const*>(words.data()), environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error != 0) throw std::system_error(error, std::generic_category(), "python3");
    while (ranks_.size() < ranks) {
      std::this_thread::sleep_for(100ms);
      if (waitpid(pid_, nullptr, WNOHANG) != 0) throw std::runtime_error("the job did not start");
      int64_t pid = 0;
      if (std::ifstream(folder / fmt::format("pid-{}", ranks_.size())) >> pid)
        ranks_.push_back({{.host = "bench", .pid = pid}, pid, folder / "profiles"});
    }
  }

  const std::vector<RankProcess>& ranks() const { return ranks_; }

  void Stop() {
    fs::create_directory(folder_ / "stop");
    waitpid(pid_, nullptr, 0);
    std::ifstream steps(folder_ / "steps");
    step_ends_ns_.assign(std::istream_iterator<int64_t>(steps), {});
  }

  double MeanStepS(const Phase& phase) const {
    const auto first = std::ranges::lower_bound(step_ends_ns_, phase.start_ns);
    const auto end = std::ranges::lower_bound(step_ends_ns_, phase.end_ns);
    if (end - first < 2) throw std::runtime_error("the job made no steps");
    return ToSeconds(*(end - 1) - *first) / static_cast<double>(end - 1 - first);
  }

 private:
  fs::path folder_;
  pid_t pid_ = 0;
  std::vector<RankProcess> ranks_;
  std::vector<int64_t> step_ends_ns_;
};

// Of this process, and of the py-spys that it has collected.
struct Usage {
  double cpu_s = 0;
  double largest_child_mb = 0;
};

Usage UsageSoFar() {
  Usage usage;
  for (const int who : {RUSAGE_SELF, RUSAGE_CHILDREN}) {
    rusage own{};
    getrusage(who, &own);
    for (const timeval& time : {own.ru_utime, own.ru_stime})
      usage.cpu_s += static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_usec) / 1e6;
    usage.largest_child_mb = static_cast<double>(own.ru_maxrss) / 1024;
  }
  return usage;
}

Phase Pass(Clock::duration length, StackProfiler* profiler, const Job& job) {
  const int64_t start_ns = NowNs();
  for (const auto end = Clock::now() + length; Clock::now() < end;) {
    if (profiler != nullptr) profiler->Tick(job.ranks());
    std::this_thread::sleep_until(std::min(end, Clock::now() + 1s));
  }
  return {start_ns, NowNs()};
}

// Of the ranks' main threads.
uint64_t CountSamples(const fs::path& folder) {
  uint64_t samples = 0;
  for (const auto& source : RecordingFollower(folder).Poll().profiles) {
    for (Profile profile; source->Next(profile);) {
      if (!profile.notes.empty()) throw std::runtime_error(profile.notes.front());
      for (const StackTime& stack : profile.stacks) samples += stack.main_thread ? stack.count : 0;
    }
  }
  return samples;
}

struct Pair {
  Phase off;
  Phase opening;
  Phase on;
};

bool Run(int pair_count, std::chrono::seconds length) {
  const ScratchFolder folder("laggard-stack-cost");
  Options options = ReadOptions();
  options.stacks = true;
  const size_t ranks = std::clamp<size_t>(UsableCores(), 2, kMostRanks);
  Job job(folder.path(), ranks);
  std::this_thread::sleep_for(1s);

  std::vector<Pair> pairs(pair_count);
  double opening_cpu_s = 0;
  double steady_cpu_s = 0;
  for (size_t i = 0; i < pairs.size(); ++i) {
    if (i % 2 == 0) pairs[i].off = Pass(length, nullptr, job);
    StackProfiler profiler(options);
    const double before_s = UsageSoFar().cpu_s;
    pairs[i].opening = Pass(kOpening, &profiler, job);
    pairs[i].on = Pass(kUntilOpeningIsCollected, &profiler, job);
    const double between_s = UsageSoFar().cpu_s;
    pairs[i].on.end_ns = Pass(length - kUntilOpeningIsCollected, &profiler, job).end_ns;
    profiler.Finish();
    opening_cpu_s += (between_s - before_s) / pair_count;
    steady_cpu_s += UsageSoFar().cpu_s - between_s;
    if (i % 2 == 1) pairs[i].off = Pass(length, nullptr, job);
  }
  const Usage usage = UsageSoFar();
  job.Stop();
  const uint64_t samples = CountSamples(folder.path() / "profiles");
  if (samples == 0) throw std::runtime_error("no stack was sampled");

  fmt::print("{} Python ranks on {} cores, 2 threads each, {} samples a second; {} samples taken\n",
             ranks, UsableCores(), options.stacks_hz, samples);
  double sum = 0;
  double squares = 0;
  double opening_loss_s = 0;
  for (const Pair& pair : pairs) {
    const double off_s = job.MeanStepS(pair.off);
    const double slowdown = job.MeanStepS(pair.on) / off_s - 1;
    fmt::print("  step {:.3f} ms alone, {:+.2f}% when sampled\n", 1e3 * off_s, 100 * slowdown);
    sum += slowdown;
    squares += slowdown * slowdown;
    opening_loss_s += (1 - off_s / job.MeanStepS(pair.opening)) *
                      ToSeconds(pair.opening.end_ns - pair.opening.start_ns) / pair_count;
  }
  const double mean = sum / pair_count;
  const double noise =
      std::sqrt(std::max(0.0, squares / pair_count - mean * mean) / (pair_count - 1));
  fmt::print("slowdown   {:.2f}% +- {:.2f}% (standard error); the target is under {}%\n",
             100 * mean, 100 * noise, 100 * kMostSlowdown);
  fmt::print("sampler    {:.2f}% of a core and {:.0f} MB for each rank\n",
             100 * steady_cpu_s / static_cast<double>(pair_count * length.count() * ranks),
             usage.largest_child_mb);
  fmt::print(
      "once       the first 6 s are sampled faster: the job loses {:.0f} ms, for {:.0f} ms of "
      "CPU a rank\n",
      1e3 * opening_loss_s, 1e3 * opening_cpu_s / static_cast<double>(ranks));
  if (2 * noise > kMostSlowdown) fmt::print("the machine is too noisy to tell\n");
  return mean < kMostSlowdown && 2 * noise <= kMostSlowdown;
}

}  // namespace
}  // namespace laggard

int main(int argc, char** argv) try {
  const auto number = [&](int index, int otherwise) {
    return index < argc ? laggard::ParseNumber<int>(argv[index]).value_or(0) : otherwise;
  };
  const int pairs = number(1, 3);
  const int seconds = number(2, 20);
  if (pairs < 2 || seconds < 3 || argc > 3 || pairs * (2.0 * seconds + 8) > 550) {
    std::fputs(laggard::kUsage, stderr);
    return argc == 2 && std::string_view(argv[1]) == "--help" ? 0 : 2;
  }
  return laggard::Run(pairs, std::chrono::seconds(seconds)) ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "stack_cost: %s\n", error.what());
  return 2;
}
