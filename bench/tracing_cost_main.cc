// The CPU time that the two opt-in tracers add to the job's threads: for a network step, and for a
// launch in a CUDA burst. NCCL, the driver and CUPTI are stand-ins, so their own costs are not
// here.

#include <dlfcn.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "base/scratch_folder.h"
#include "plugin/cupti/testing/standin.h"
#include "plugin/cupti/testing/workload.h"
#include "plugin/nccl/events.h"
#include "plugin/testing/fake_nccl.h"

namespace laggard {
namespace {

constexpr int kRounds = 21;
constexpr int kCallsPerRound = 2000;
constexpr int kNativeDepth = 64;

double MedianNsPerCall(const auto& call) {
  std::vector<double> rounds_ns;
  for (int round = 0; round < kRounds; ++round) {
    const int64_t start_ns = plugin::ReadClockNs(CLOCK_THREAD_CPUTIME_ID);
    for (int i = 0; i < kCallsPerRound; ++i) call();
    rounds_ns.push_back(
        static_cast<double>(plugin::ReadClockNs(CLOCK_THREAD_CPUTIME_ID) - start_ns));
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  std::ranges::sort(rounds_ns);
  return rounds_ns[kRounds / 2] / kCallsPerRound;
}

void TimeNetworkSteps(const std::string& build) {
  setenv("LAGGARD_NETWORK_STEPS", "1", 1);
  test::FakeNccl nccl(build + "/lib/libnccl-profiler-laggard.so", test::FakeNccl::kNewestAbi);
  const test::NcclComm comm = nccl.Init();
  void* operation = nccl.StartProxyOp(comm.context, 1);
  std::printf("network step, sent (5 callbacks): %.0f ns\n", MedianNsPerCall([&] {
                void* step = nccl.StartStep(comm.context, operation);
                nccl.Send(step, 1 << 19);
                nccl.StopEvent(step);
              }));
  std::printf("network step, received (1 callback): %.0f ns\n",
              MedianNsPerCall([&] { nccl.StartStep(comm.context, nullptr); }));
  nccl.Finalize(comm);
}

[[gnu::noinline]] void TimeLaunchesBelow(int frames, double& ns) {
  if (frames == 0) ns = MedianNsPerCall([] { ReduceScatter(1); });
  if (frames > 0) TimeLaunchesBelow(frames - 1, ns);
  std::atomic_signal_fence(std::memory_order_seq_cst);  // no tail call
}

void TimeLaunches(const std::string& build) {
  const std::string standins = build + "/tests/standin-cuda/";
  void* cupti = dlopen((standins + "libcupti.so.13").c_str(), RTLD_NOW | RTLD_LOCAL);
  if (cupti == nullptr) throw std::runtime_error(dlerror());
  const auto& controls = *static_cast<standin::Controls*>(dlsym(cupti, "standin_cupti"));
  double untraced_ns = 0;
  double traced_ns = 0;
  unsetenv("CUDA_INJECTION64_PATH");
  StartGpu();
  TimeLaunchesBelow(kNativeDepth, untraced_ns);
  setenv("CUDA_INJECTION64_PATH", (build + "/lib/liblaggard-cuda.so").c_str(), 1);
  setenv("LAGGARD_CUDA_PROFILE", "kernels", 1);
  setenv("LAGGARD_CUDA_BURST_MS", "60000", 1);
  StartGpu();
  while (controls.launch_callbacks < standin::kLaunchCallbacks) std::this_thread::yield();
  TimeLaunchesBelow(kNativeDepth, traced_ns);
  std::printf("launch below %d native frames: %.0f ns in a burst, %.0f ns outside\n", kNativeDepth,
              traced_ns, untraced_ns);
}

}  // namespace
}  // namespace laggard

int main() try {
  const auto build = std::filesystem::canonical("/proc/self/exe").parent_path().parent_path();
  // It outlives the exit handler that writes the profile.
  static const laggard::ScratchFolder folder("laggard-tracing-");
  setenv("LAGGARD_ENABLE", "1", 1);
  setenv("LAGGARD_DIR", folder.path().c_str(), 1);
  laggard::TimeNetworkSteps(build);
  laggard::TimeLaunches(build);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
