// usage: cpu_job SCENARIO
// The demo's job of real CPU work, with the plugin and the settings that `laggard run` gives it.

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>

#include "base/error.h"
#include "sim/cpu_job.h"

int main(int argc, char** argv) try {
  using namespace laggard::sim;
  const auto scenario = std::ranges::find(kCpuScenarios, argv[argc - 1], &CpuScenario::name);
  const char* plugin = std::getenv("NCCL_PROFILER_PLUGIN");
  if (scenario == kCpuScenarios.end() || plugin == nullptr) {
    throw std::invalid_argument("usage: laggard run -- cpu_job SCENARIO");
  }
  const HeldSignals signals;
  RunCpuJob(scenario->fault, plugin, signals, [](int rank) {
    setenv("RANK", std::to_string(rank).c_str(), 1);
    setenv("WORLD_SIZE", std::to_string(kCpuJobRanks).c_str(), 1);
  });
} catch (const std::exception& error) {
  constexpr int kExitMachineCannot = 77;
  std::fprintf(stderr, "cpu_job: %s\n", error.what());
  return dynamic_cast<const laggard::InputError*>(&error) != nullptr ? kExitMachineCannot : 1;
}
