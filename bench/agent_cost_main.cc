// Measures the built `laggard agent` on 8 GPUs and 8 ranks. NVML and sysfs are stand-ins; procfs,
// the ranks with their threads and workers, and the plugin are real.
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <stdexcept>
#include <thread>

#include "base/parse_number.h"
#include "base/text.h"
#include "recording/reader.h"
#include "sensors/kernel_file.h"
#include "sensors/testing/fake_node.h"
#include "sim/live_job.h"
#include "sim/nccl_standin.h"

namespace laggard::bench {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr int kRanks = 8;
constexpr int kIdleThreads = 60;
constexpr int kWorkers = 4;
constexpr int kOtherProcesses = 200;
constexpr int kWarmUpS = 5;
constexpr double kMostCoreShare = 0.005;
constexpr double kMostMegabytes = 40;

constexpr const char* kUsage =
    "usage: agent_cost [SECONDS]\n"
    "Measures the agent for SECONDS (default 60), without stack sampling.";

void SleepForEver() {
  while (true) pause();
}

void PlayRank(int rank, const fs::path& plugin) {
  sim::Children workers;
  for (int i = 0; i < kWorkers; ++i) workers.Start(SleepForEver);
  for (int i = 0; i < kIdleThreads; ++i) std::thread(SleepForEver).detach();
  sim::NcclStandIn nccl(plugin);
  nccl.Init({.id = 1, .size = kRanks, .rank = rank, .node_count = 1});
  SleepForEver();
}

// The stand-in's sysfs, beside the real procfs and cgroups.
void MakeRoot(const fs::path& root, const test::FakeNode& node) {
  fs::create_directories(root / "sys");
  for (const char* name : {"sys/bus", "sys/class", "sys/devices"}) {
    fs::create_symlink(node.root() / name, root / name);
  }
  for (const char* name : {"proc", "etc", "sys/fs"}) {
    fs::create_symlink(fs::path("/") / name, root / name);
  }
}

double CpuSeconds(pid_t pid) {
  clockid_t clock = 0;
  timespec time{};
  if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &time) != 0) {
    throw std::runtime_error("the agent has ended");
  }
  return ToSeconds(time.tv_sec * kSecondNs + time.tv_nsec);
}

// Returns the bytes of the agent's recording, and throws unless it sampled all in each second.
uint64_t CheckRecording(const fs::path& folder, int seconds) {
  uint64_t bytes = 0;
  int whole_samples = 0;
  for (const fs::directory_entry& file : fs::directory_iterator(folder)) {
    std::vector<std::string> notes;
    for (const auto& source : OpenRecordings({file.path()}).nodes) {
      bytes += file.file_size();
      for (NodeSample sample; source->Next(sample, notes);) {
        const auto count = [&](Metric metric) {
          return std::ranges::count(sample.readings, metric, &Reading::metric);
        };
        whole_samples +=
            count(Metric::kSmClockMhz) == kRanks && count(Metric::kRunQueueWaitNs) == kRanks;
      }
    }
  }
  if (whole_samples < seconds) {
    throw std::runtime_error(fmt::format("only {} whole samples in {} s", whole_samples, seconds));
  }
  return bytes;
}

int Measure(int seconds) {
  const fs::path build = fs::read_symlink("/proc/self/exe").parent_path().parent_path();
  test::FakeNode node;
  node.Advance(0);
  const ScratchFolder scratch("laggard-agent-cost");
  MakeRoot(scratch.path() / "root", node);
  for (const auto& [name, value] : {std::pair<const char*, std::string>(
                                        "LAGGARD_NVML_LIBRARY", node.sensor_options().nvml_library),
                                    {"LAGGARD_SYSTEM_ROOT", scratch.path() / "root"},
                                    {"LAGGARD_NODE_DIR", scratch.path() / "node"},
                                    {"LAGGARD_DIR", scratch.path() / "run"},
                                    {"LAGGARD_ENABLE", "1"},
                                    {"LAGGARD_STACKS", "0"}}) {
    setenv(name, value.c_str(), 1);
  }
  sim::Children children;
  for (int i = 0; i < kOtherProcesses; ++i) children.Start(SleepForEver);
  for (int rank = 0; rank < kRanks; ++rank) {
    node.ranks[rank].pid =
        children.Start([&] { PlayRank(rank, build / "lib/libnccl-profiler-laggard.so"); });
  }
  const auto run_for = [&](int count) {
    for (int second = 0; second < count; ++second) {
      node.Advance(1);
      std::this_thread::sleep_for(1s);
    }
  };
  node.Advance(0);
  const pid_t agent = children.Start([&] {
    execl((build / "bin/laggard").c_str(), "laggard", "agent", nullptr);
    throw std::runtime_error("cannot run laggard");
  });

  run_for(kWarmUpS);
  const double start_cpu_s = CpuSeconds(agent);
  const uint64_t start_calls = node.nvml_call_count();
  const uint64_t start_fields = node.nvml_field_count();
  const auto began = std::chrono::steady_clock::now();
  run_for(seconds);
  const double spent_s =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
  const double share = (CpuSeconds(agent) - start_cpu_s) / spent_s;
  const std::string status = sensors::ReadText(fmt::format("/proc/{}/status", agent));
  const double megabytes = sensors::NumberAfter(status, "VmHWM:").value() * 1024 / 1e6;
  const uint64_t bytes = CheckRecording(scratch.path() / "run", seconds);

  fmt::print(
      "8 GPUs, 144 NVLinks, 8 ports, 8 ranks of {} threads and {} workers, {} processes, {} s\n",
      kIdleThreads + 3, kWorkers, sensors::ListNumbers("/proc").size(), seconds);
  fmt::print("CPU        {:.3f}% of a core (target: under {}%); {:.0f} ms in the first {} s\n",
             share * 100, kMostCoreShare * 100, start_cpu_s * 1000, kWarmUpS);
  fmt::print("memory     {:.1f} MB resident at most (target: under {} MB)\n", megabytes,
             kMostMegabytes);
  fmt::print("recording  {} a second\n", FormatBytes(bytes / (seconds + kWarmUpS)));
  fmt::print(
      "NVML       {:.0f} calls and {:.0f} fields a second; the stand-in's cost next to nothing\n",
      (node.nvml_call_count() - start_calls) / spent_s,
      (node.nvml_field_count() - start_fields) / spent_s);
  return share < kMostCoreShare && megabytes < kMostMegabytes ? 0 : 1;
}

}  // namespace
}  // namespace laggard::bench

int main(int argc, char** argv) try {
  const std::string_view argument = argc > 1 ? argv[1] : "60";
  const std::optional<int> seconds = laggard::ParseNumber<int>(argument);
  if (argc <= 2 && seconds > 0) return laggard::bench::Measure(*seconds);
  std::puts(laggard::bench::kUsage);
  return argument == "--help" ? 0 : 2;
} catch (const std::exception& error) {
  std::fprintf(stderr, "agent_cost: %s\n", error.what());
  return 2;
}
