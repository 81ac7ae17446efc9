#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "sim/live_job.h"

namespace laggard::sim {

// A job of about six seconds whose ranks do real work on this machine's CPUs, and are as late as
// the kernel makes them. Only its AllReduces are simulated.
inline constexpr int kCpuJobRanks = 4;
inline constexpr int kCpuJobFaultyRank = 2;

enum class CpuFault : uint8_t { kHog, kQuota };

struct CpuScenario {
  std::string_view name;
  std::string_view about;
  CpuFault fault;
};

inline constexpr std::array kCpuScenarios = {
    CpuScenario{"cpu-hog", "4 ranks doing real CPU work; another process takes rank 2's core",
                CpuFault::kHog},
    CpuScenario{"cpu-quota", "4 ranks doing real CPU work; a cgroup's quota throttles rank 2",
                CpuFault::kQuota}};

// As RunLiveJob. Throws InputError if the machine cannot give the fault: a hog needs two CPUs, and
// a quota the right to make a cgroup.
bool RunCpuJob(CpuFault fault, const std::string& plugin_path, const HeldSignals& signals,
               const std::function<void(int rank)>& prepare);

}  // namespace laggard::sim
