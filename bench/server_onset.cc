#include "server_onset.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <thread>

#include "base/time.h"
#include "base/unix_clock.h"
#include "config/options.h"
#include "recording/reader.h"
#include "server_under_test.h"
#include "sim/costs.h"
#include "sim/job_run.h"

namespace laggard::bench {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr double kMostSeconds = 10;
constexpr int kHealthySteps = 32;
constexpr int kSteps = 128;
constexpr int kLateRank = 5;
constexpr double kSlowness = 1.4;

// Its steps take about 0.35 s, and 0.5 s once the GPU is slow.
sim::JobSpec OnsetSpec(int run) {
  return {.layout = sim::Layout::kFsdp,
          .steps = kSteps,
          .fault = {sim::FaultKind::kSlowGpu, kLateRank, kSlowness,
                    static_cast<double>(kHealthySteps + run % 8) / kSteps},
          .seed = static_cast<uint64_t>(run + 1),
          .layer_ms = 28,
          .launch_share = 0.05,
          .checkpoint = false};
}

// When the late rank issued the first operation of each slow step, by its own recording.
std::vector<int64_t> SlowStepStarts(const sim::JobSpec& spec, const fs::path& folder) {
  sim::JobRun model(spec);
  model.Step();
  const uint64_t per_step = model.operations(kLateRank).size();
  std::vector<int64_t> starts;
  for (const auto& source : RecordingFollower(folder).Poll().sources) {
    if (source->process().global_rank != kLateRank) continue;
    for (Block block; source->Next(block, 1024);) {
      for (const Operation& operation : block.operations) {
        if (operation.issue_order % per_step == 0 &&
            operation.issue_order >= per_step * sim::FirstFaultyStep(spec)) {
          starts.push_back(operation.enqueue_ns);
        }
      }
    }
  }
  return starts;
}

// Nothing unless the late rank alone is named, and after its onset.
std::optional<double> SecondsToName(int run) {
  ServerUnderTest server;
  const sim::JobSpec spec = OnsetSpec(run);
  const fs::path folder = server.folder() / "job";
  const Environment shared = {
      {kDirVariable, folder}, {kNodeDirVariable, server.folder() / "node"}, {kStacksVariable, "0"}};
  std::string served;
  server.StartLaggard(
      {"agent", "--dir", folder, "--server", server.url(), "--spool", server.folder() / "spool"},
      shared, "serves the runs under ", served);
  const fs::path plugin = fs::read_symlink("/proc/self/exe").parent_path().parent_path() /
                          "lib/libnccl-profiler-laggard.so";
  sim::Children job;
  job.Start([&] {
    sim::RunLiveJob(spec, plugin, sim::HeldSignals(), [&](int rank) {
      Environment variables = shared;
      variables.insert(variables.end(), {{kEnableVariable, "1"},
                                         {kSimulatedVariable, "1"},
                                         {kJobIdVariable, "onset"},
                                         {"RANK", std::to_string(rank)},
                                         {"WORLD_SIZE", std::to_string(spec.ranks)}});
      SetEnvironment(variables);
    });
  });
  std::vector<int> named;
  for (const int64_t end_ns = UnixNowNs() + 75 * kSecondNs;
       named.empty() && UnixNowNs() < end_ns;) {
    std::this_thread::sleep_for(100ms);
    named = server.Blamed().first;
  }
  const int64_t named_ns = UnixNowNs();
  const std::vector<int64_t> starts = SlowStepStarts(spec, folder);
  if (named != std::vector{kLateRank} || starts.size() < 2) {
    fmt::print("run {}: {}\n", run + 1, named.empty() ? "nobody was named" : "a WRONG name");
    return std::nullopt;
  }
  const double seconds = ToSeconds(named_ns - starts.front());
  fmt::print("run {}: named {:.1f} s after the onset, in steps of {:.2f} s\n", run + 1, seconds,
             ToSeconds(starts.back() - starts.front()) / static_cast<double>(starts.size() - 1));
  return seconds;
}

}  // namespace

int MeasureOnset(int runs) {
  fmt::print(
      "A simulated FSDP job of 8 ranks, one of whose GPUs turns {}x slower, on the real\n"
      "plugin, agent and server. The API's incidents are read every 0.1 s.\n\n",
      kSlowness);
  bool all_named = true;
  double longest = 0;
  for (int run = 0; run < runs; ++run) {
    const std::optional<double> seconds = SecondsToName(run);
    all_named &= seconds.has_value();
    longest = std::max(longest, seconds.value_or(0));
  }
  Targets targets;
  fmt::print("\n");
  targets.Note(all_named && longest <= kMostSeconds,
               fmt::format("the late rank is named within 10 s ({:.1f} s at most)", longest));
  return targets.exit_code();
}

}  // namespace laggard::bench
