// Each cause, and a healthy twin whose readings resemble it.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "scenarios/scenario.h"

namespace laggard::test {
namespace {

using enum sim::FaultKind;
using testing::HasSubstr;

constexpr sim::Fault kSlowGpu5 = {kSlowGpu, 5, 1.5};
constexpr sim::Fault kSlowGpu5Midway = {kSlowGpu, 5, 1.5, 0.4};
constexpr sim::Fault kLateCpu2 = {kLateCpu, 2, 1.6};

void CapAll(FakeNode& node) {
  int mhz = 1650;
  for (FakeGpu& gpu : node.gpus) {
    Throttle(gpu, kPowerCapReason, mhz += 12);
    gpu.power_w = 700;
  }
}

std::string NcclLog(int ranks, const std::string& network, const std::string& path) {
  std::string log;
  for (int rank = 0; rank < ranks; ++rank) {
    log += NcclLine(rank, "Using network " + network);
    log += NcclLine(rank, "Channel 00/0 : 0[0] -> 8[0] [send] via " + path);
  }
  return log;
}

struct Case {
  std::string name;
  Scenario scenario;
  std::string finding;  // the only one; empty for none
  std::vector<std::string> words;
};

class Causes : public testing::TestWithParam<Case> {};

TEST_P(Causes, GiveOneVerdict) {
  const Case& expected = GetParam();
  const Verdict verdict = Play(expected.scenario);
  EXPECT_EQ(verdict.Findings(), std::vector(expected.finding.empty() ? 0 : 1, expected.finding))
      << verdict.text;
  for (const std::string& words : expected.words) EXPECT_THAT(verdict.text, HasSubstr(words));
}

std::vector<Case> ClockCases() {
  return {
      {"Thermal",
       {Fsdp(1, kSlowGpu5), On(0,
                               [](FakeNode& node) {
                                 Throttle(node.gpus[5], kSoftwareThermalReason, 1320);
                                 node.gpus[5].temperature_c = 88;
                               })},
       "straggler/thermal",
       {"GPU 5 on node00 is throttled by heat: 1,320 MHz against its peers' 1,980; up to 88 °C",
        "--exclude=node00", "clocks found · links clean · affinity clean · host load clean"}},
      {"HotAtFullClock",
       {Fsdp(1, kSlowGpu5), On(0, [](FakeNode& node) { node.gpus[5].temperature_c = 86; })},
       "straggler/unknown",
       {"All checks on node00 are clean", "alone", "time of day", "dcgmi diag -r 3"}},
      {"HardwareThermalOnAll",
       {Fsdp(1), OnAll([](FakeNode& node) {
          for (FakeGpu& gpu : node.gpus) Throttle(gpu, kHardwareThermalReason, 900);
        })},
       "node/thermal",
       {"GPUs 0-7 on node00 are in hardware thermal slowdown"}},
      {"PowerCap",
       {Fsdp(2, {kSlowGpu, 13, 1.5, 0.4}),
        {},
        On(1,
           [](FakeNode& node) {
             Throttle(node.gpus[5], kPowerCapReason, 1110);
             node.gpus[5].power_limit_w = 350;
           })},
       "straggler/power_cap",
       {"1,110 MHz against its peers' 1,980; limit 350 W against 700 W", "-pl 700",
        "--exclude=node01", "clocks found on node01"}},
      {"AllAtTheirPowerCap", {Fsdp(1), OnAll(CapAll)}, "", {"clocks clean"}},
      {"AllAtTheirPowerCapBesideAStraggler",
       {Fsdp(1, {kSlowGpu, 0, 1.5}), OnAll(CapAll)},
       "straggler/unknown"},
      {"OnlyTheBusyOneAtItsPowerCap",
       {Fsdp(1, kSlowGpu5),
        On(0, [](FakeNode& node) { Throttle(node.gpus[5], kPowerCapReason, 1700); })},
       "straggler/unknown"},
      {"TheBusyOneFarDownAtItsPowerCap",
       {Fsdp(1, kSlowGpu5),
        On(0, [](FakeNode& node) { Throttle(node.gpus[5], kPowerCapReason, 1440); })},
       "straggler/unknown"},
      {"LowLimitThatDoesNotBite",
       {Fsdp(1, kSlowGpu5), On(0, [](FakeNode& node) { node.gpus[5].power_limit_w = 500; })},
       "straggler/unknown",
       {"GPU 5 on node00 is set to a low power limit"}},
      {"ClockTooLittleLowerToExplainIt",
       {Fsdp(1, {kSlowGpu, 5, 2.5}),
        On(0, [](FakeNode& node) { Throttle(node.gpus[5], 0, 1750); })},
       "straggler/unknown"},
      {"LightLoadLowersClocksAndLink",
       {Fsdp(1, kLateCpu2), On(0,
                               [](FakeNode& node) {
                                 node.gpus[2].utilisation_percent = 30;
                                 node.gpus[2].sm_clock_mhz = 900;
                                 node.gpus[2].pcie_generation = 2;
                               })},
       "straggler/host_stall",
       {"clocks clean · links clean"}},
      {"PowerBrake",
       {Fsdp(1, kSlowGpu5Midway),
        {},
        On(0, [](FakeNode& node) { Throttle(node.gpus[5], kPowerBrakeReason, 495); })},
       "straggler/power_brake",
       {"held down by the power brake: 495 MHz"}},
      {"PowerBrakeOnAll",
       {Fsdp(1), OnAll([](FakeNode& node) {
          for (FakeGpu& gpu : node.gpus) Throttle(gpu, kPowerBrakeReason, 495);
        })},
       "node/power_brake"},
      {"OldBrakeTime",
       {Fsdp(1, kSlowGpu5), On(0, [](FakeNode& node) { node.gpus[5].power_brake_s.total = 900; })},
       "straggler/unknown"},
      {"ClockLocked",
       {Fsdp(1, kSlowGpu5), On(0, [](FakeNode& node) { Throttle(node.gpus[5], 0, 1200); })},
       "straggler/clock_locked",
       {"-rgc"}},
      {"AllLockedAlike",
       {Fsdp(1, kSlowGpu5), OnAll([](FakeNode& node) {
          for (FakeGpu& gpu : node.gpus) Throttle(gpu, kApplicationClocksReason, 1200);
        })},
       "straggler/unknown"},
      {"LowClockOnAVictim",
       {Fsdp(1, kSlowGpu5), On(0, [](FakeNode& node) { Throttle(node.gpus[1], 0, 1700); })},
       "straggler/unknown",
       {"also seen GPU 1 on node00"}},
      {"LowClockUnderALateCpu",
       {Fsdp(1, kLateCpu2), On(0, [](FakeNode& node) { Throttle(node.gpus[2], 0, 1200); })},
       "straggler/host_stall",
       {"--exclude=node00"}},
      {"ThrottledGpusUnderAStage",
       {ThreeD({kHeavyStage, 31, 1.5}),
        [](FakeNode& node, int host) {
          for (FakeGpu& gpu : node.gpus) {
            if (host >= 2) Throttle(gpu, kSoftwareThermalReason, 1320);
          }
        }},
       "straggler/thermal"},
      {"Workload", {ThreeD({kHeavyStage, 31, 1.5})}, "imbalance/workload", {"Do not drain"}},
  };
}

std::vector<Case> LinkCases() {
  constexpr sim::Fault kSlowInside2 = {kSlowNvlink, 16, 4, 0.4};
  constexpr sim::Fault kSlowLeaving2 = {kSlowNetworkLink, 16, 4, 0.4};
  return {
      {"Nvlink",
       {ThreeD(kSlowInside2),
        {},
        On(2, [](FakeNode& node) { node.gpus[3].nvlinks[7].errors.per_s = 5000; })},
       "slow_collective/nvlink",
       {"NVLink 7 of GPU 3 on node02"}},
      {"NvlinksMissing",
       {ThreeD({kSlowNvlink, 16, 4}), On(2,
                                         [](FakeNode& node) {
                                           for (int link = 0; link < 12; ++link)
                                             node.gpus[3].nvlinks[link].up = false;
                                         })},
       "slow_collective/nvlink",
       {"6 up against its peers' 18"}},
      {"NvlinksInactiveByDesignAndOldErrors",
       {Fsdp(1, kSlowGpu5), OnAll([](FakeNode& node) {
          for (FakeGpu& gpu : node.gpus) {
            for (int link = 0; link < 6; ++link) gpu.nvlinks[link].up = false;
          }
          node.gpus[5].nvlinks[9].errors.total = 4e6;
          node.gpus[5].nvlinks[9].recoveries.total = 40;
        })},
       "straggler/unknown",
       {"links clean"}},
      {"Pcie",
       {Fsdp(1, kSlowGpu5),
        On(0, [](FakeNode& node) { node.gpus[5].pcie_width = node.gpus[5].max_pcie_width = 8; })},
       "straggler/pcie",
       {"Gen5 x8 against Gen5 x16"}},
      {"PcieReplays",
       {Fsdp(1, kSlowGpu5), On(0, [](FakeNode& node) { node.gpus[5].pcie_replays.per_s = 90; })},
       "straggler/pcie"},
      {"IdleLinkAtGen1",
       {Fsdp(1, kLateCpu2), On(0,
                               [](FakeNode& node) {
                                 Throttle(node.gpus[2], kIdleReason, 345);
                                 node.gpus[2].utilisation_percent = 0;
                                 node.gpus[2].pcie_generation = 1;
                                 node.gpus[2].pcie_replays.total = 120;
                               })},
       "straggler/host_stall",
       {"clocks clean · links clean"}},
      {"NarrowSlotThatDidNoHarmBefore",
       {Fsdp(1, kSlowGpu5Midway), On(0, [](FakeNode& node) { node.gpus[5].pcie_width = 8; })},
       "straggler/unknown"},
      {"NicRate",
       {ThreeD(kSlowLeaving2), {}, On(2, [](FakeNode& node) { node.ports[4].gbps = 100; })},
       "slow_collective/nic",
       {"Port mlx5_4:1 on node02 is linked at a low rate: 100 Gb/s against 400"}},
      {"NicErrorsNameTheHostThatTimesCannot",
       {Fsdp(3, {kSlowNetworkLink, 8, 3, 0.4}),
        {},
        On(1, [](FakeNode& node) { node.ports[2].symbol_errors.per_s = 300; })},
       "slow_collective/nic",
       {"mlx5_2:1 on node01", "--exclude=node01"}},
      {"OldPortErrorsCongestionAndASparePort",
       {ThreeD(kSlowLeaving2),
        [](FakeNode& node, int host) {
          node.ports[7].up = false;
          if (host != 2) return;
          node.ports[4].symbol_errors.total = 900;
          node.ports[4].link_downs.total = 7;
          node.ports[4].send_wait_ticks.per_s = node.ports[4].congestion_notices.per_s = 1e4;
        }},
       "slow_collective/unknown",
       {"links clean"}},
      {"FullCounter",
       {Fsdp(1), On(0, [](FakeNode& node) { node.ports[1].link_downs.total = 255; })},
       "",
       {"links unreadable (port mlx5_1:1"}},
      {"TcpFallbackFromCounters",
       {Fsdp(2), OnAll([](FakeNode& node) {
          for (FakePort& port : node.ports) port.bytes = {};
          node.interfaces[0].bytes = {2e9};
        })},
       "node/tcp_fallback",
       {"eth0 carries 16 Gb/s each way; the node has 8 active RDMA ports with no traffic",
        "The same holds on node01"}},
      {"TcpFallbackFromTheLog",
       {.job = Fsdp(2),
        .files = {{"job.log", NcclLog(16, "Socket", "NET/Socket/0")}},
        .agents = false},
       "node/tcp_fallback"},
      {"TcpBesideARackOfNvlink", {Fsdp(2), OnAll([](FakeNode& node) {
                                    for (FakeGpu& gpu : node.gpus) gpu.model = "NVIDIA GB200";
                                    for (FakePort& port : node.ports) port.bytes = {};
                                    node.interfaces[0].bytes = {2e9};
                                  })}},
      {"SocketNamedInARackOfNvlink",
       {.job = Fsdp(2), .files = {{"job.log", NcclLog(16, "Socket", "P2P/MNNVL")}}}},
      {"NoGpuDirectOnGeForce",
       {.job = Fsdp(2),
        .from_start = OnAll([](FakeNode& node) {
          for (FakeGpu& gpu : node.gpus) gpu.model = "NVIDIA GeForce RTX 4090";
        }),
        .files = {{"job.log", NcclLog(16, "IB", "NET/IB/0")}}}},
      {"TcpBesideRdma", {Fsdp(2), OnAll([](FakeNode& node) { node.interfaces[0].bytes = {2e9}; })}},
      {"TcpWhereThereIsNoRdma",
       {.job = Fsdp(2),
        .from_start = OnAll([](FakeNode& node) { node.ports.clear(); }),
        .files = {{"job.log", NcclLog(16, "Socket", "NET/Socket/0")}}}},
      {"SocketNamedOnOneHost", {.files = {{"job.log", NcclLine(0, "Using network Socket")}}}},
      {"GpuDirectOffOnOneHost",
       {.job = ThreeD({kSlowNetworkLink, 0, 4}),
        .files = {{"job.log", NcclLog(8, "IB", "NET/IB/0") +
                                  NcclLog(32, "IB", "NET/IB/0/GDRDMA")
                                      .substr(NcclLog(8, "IB", "NET/IB/0/GDRDMA").size())}}},
       "slow_collective/gpudirect_off"},
      {"GpuDirectOnSomeChannels",
       {.job = Fsdp(2),
        .files = {{"job.log",
                   NcclLog(16, "IB", "NET/IB/0") + NcclLog(16, "IB", "NET/IB/1/GDRDMA")}}}},
  };
}

void AddHog(FakeNode& node, const std::string& cpus) {
  node.others.push_back({.pid = 4000, .name = "miner", .user = 1001, .allowed_cpus = cpus});
  node.others.back().last_cpu = std::stoi(cpus);
}

std::vector<Case> HostCases() {
  return {
      {"Affinity",
       {Fsdp(1, kLateCpu2), On(0, [](FakeNode& node) { node.ranks[2].allowed_cpus = "84-95"; })},
       "straggler/affinity",
       {"it may use CPUs 84-95, and its GPU is next to CPUs 0-47", "--cpunodebind=0"}},
      {"AffinityOfMemory",
       {Fsdp(1, kLateCpu2), On(0, [](FakeNode& node) { node.ranks[2].percent_on_node_0 = 3; })},
       "straggler/affinity"},
      {"Unbound",
       {Fsdp(1, kLateCpu2), OnAll([](FakeNode& node) {
          for (FakeProcess& rank : node.ranks) rank.allowed_cpus = "0-95";
        })},
       "straggler/host_stall",
       {"affinity clean"}},
      {"FarLikeHalfOfItsPeers",
       {Fsdp(1, {kLateCpu, 6, 1.6}), OnAll([](FakeNode& node) {
          for (FakeProcess& rank : node.ranks) rank.allowed_cpus = "0-47";
          node.ranks[0].allowed_cpus = "48-95";
        })},
       "straggler/host_stall"},
      {"HostLoad",
       {Fsdp(1, {kLateCpu, 2, 1.6, 0.4}),
        {},
        On(0,
           [](FakeNode& node) {
             AddHog(node, "24");
             node.ranks[2].run_queue_wait_s.per_s = node.ranks[2].cpu_s.per_s = 0.5;
           })},
       "straggler/host_load",
       {"Rank 2 on node00 is waiting for a CPU", "process 4000 (miner) of guest takes"}},
      {"HogOnOtherCpus",
       {Fsdp(1, kLateCpu2), On(0, [](FakeNode& node) { AddHog(node, "95"); })},
       "straggler/host_stall",
       {"host load clean"}},
      {"EveryRankWaitsAlike",
       {Fsdp(1, kLateCpu2), OnAll([](FakeNode& node) {
          for (FakeProcess& rank : node.ranks) rank.run_queue_wait_s.per_s = 0.3;
        })},
       "straggler/host_stall"},
      {"MemoryPressure",
       {Fsdp(3, {kLateCpu, 10, 1.6}),
        On(1, [](FakeNode& node) { node.pressure.memory_s = {0.4}; })},
       "straggler/host_load",
       {"node01 is short of memory"}},
      {"CpuQuota",
       {Fsdp(1, kLateCpu2), On(0,
                               [](FakeNode& node) {
                                 node.cgroups["/job/2"] = {.quota_cpus = 0.5,
                                                           .throttled_share = 0.9};
                                 node.ranks[2].cgroup = "/job/2";
                                 node.ranks[2].run_queue_wait_s.per_s = 0.5;
                               })},
       "straggler/cpu_quota",
       {"by a limit of 0.5 CPUs"}},
      {"QuotaThatDoesNotBite",
       {Fsdp(1, kLateCpu2), On(0,
                               [](FakeNode& node) {
                                 node.cgroups["/job"] = {.quota_cpus = 64,
                                                         .throttled_share = 0.01,
                                                         .throttled_periods = 9e4};
                               })},
       "straggler/host_stall"},
      {"GpuShared",
       {Fsdp(1, kSlowGpu5Midway),
        {},
        On(0,
           [](FakeNode& node) {
             node.others.push_back({.pid = 4000, .name = "render", .user = 1001, .gpu = 5});
           })},
       "straggler/gpu_shared",
       {"process 4000 (render)"}},
      {"IdleContextOfAnotherJob",
       {Fsdp(1, kSlowGpu5), On(0,
                               [](FakeNode& node) {
                                 node.others.push_back(
                                     {.pid = 4000, .gpu = 5, .gpu_memory_bytes = 500 << 20});
                                 node.others.push_back({.pid = 4000, .gpu = 7});
                               })},
       "straggler/unknown"},
      {"OwnWorkerAndAServiceOnTheGpu",
       {Fsdp(1, kSlowGpu5),
        On(0,
           [](FakeNode& node) {
             node.others.push_back({.pid = 4000, .parent = node.ranks[5].pid, .gpu = 5});
             node.others.push_back({.pid = 4001, .name = "nv-hostengine", .user = 0, .gpu = 5});
           })},
       "straggler/unknown"},
  };
}

std::vector<Case> HealthCases() {
  return {
      {"MemoryErrors",
       {Fsdp(1, kSlowGpu5), On(0, [](FakeNode& node) { node.gpus[5].corrected_errors = {900}; })},
       "straggler/memory_errors",
       {"900 a second against its peers' 0"}},
      {"OldErrorTotals",
       {Fsdp(1, kSlowGpu5), On(0,
                               [](FakeNode& node) {
                                 node.gpus[5].corrected_errors.total = 9.6e9;
                                 node.gpus[5].uncorrected_errors.total =
                                     node.gpus[5].remapped_rows = 2;
                               })},
       "straggler/unknown",
       {"GPU health clean"}},
      {"PendingRemap",
       {Fsdp(1), On(0, [](FakeNode& node) { node.gpus[3].remap_pending = true; })},
       "node/memory_errors",
       {"GPU 3 on node00 is waiting for a pending row remap"}},
      {"Xid",
       {Fsdp(1, {kHangDead, 6, 1, 0.5}), {}, On(0, [](FakeNode& node) { node.RaiseXid(6, 79); })},
       "hang/xid",
       {"Xid 79 (fell off the bus)"}},
      {"XidWithNoHarmYet",
       {Fsdp(1), {}, On(0, [](FakeNode& node) { node.RaiseXid(1, 119); })},
       "node/xid"},
      {"XidOfAProgram",
       {Fsdp(1, kSlowGpu5Midway), {}, On(0, [](FakeNode& node) { node.RaiseXid(5, 13); })},
       "straggler/unknown"},
      {"XidFromLastMonth",
       {.job = Fsdp(1, kSlowGpu5),
        .files = {{"dmesg.txt",
                   "2026-08-01T10:00:00,000000+00:00 NVRM: Xid (PCI:0000:63:00): 79, pid=1, GPU "
                   "has fallen off the bus.\n"}}},
       "straggler/unknown"},
      {"VersionMismatch",
       {Fsdp(3, {kSlowHost, 8, 1.3}),
        On(1, [](FakeNode& node) { node.driver_version = "575.57.08"; })},
       "straggler/version_mismatch",
       {"driver 580.95.05 on node00, node02; but 575.57.08 on node01"}},
      {"OddVersionUnderHealthyRanksToo",
       {Fsdp(3, {kSlowGpu, 9, 1.5}),
        On(1, [](FakeNode& node) { node.driver_version = "575.57.08"; })},
       "straggler/unknown",
       {"but 575.57.08 on node01"}},
      {"NoDriver",
       {Fsdp(1, kSlowGpu5),
        OnAll([](FakeNode& node) { node.nvml_start_error = kNvmlDriverNotLoaded; })},
       "straggler/unknown",
       {"clocks unreadable (", "GPU health unreadable (", "All checks that could be read"}},
      {"NoAgent",
       {.job = Fsdp(1, kSlowGpu5), .agents = false},
       "straggler/unknown",
       {"GPU health unreadable (no readings"}},
  };
}

std::string NameOf(const testing::TestParamInfo<Case>& info) { return info.param.name; }
void PrintTo(const Case& each, std::ostream* out) { *out << each.name; }

INSTANTIATE_TEST_SUITE_P(Clocks, Causes, testing::ValuesIn(ClockCases()), NameOf);
INSTANTIATE_TEST_SUITE_P(Links, Causes, testing::ValuesIn(LinkCases()), NameOf);
INSTANTIATE_TEST_SUITE_P(Host, Causes, testing::ValuesIn(HostCases()), NameOf);
INSTANTIATE_TEST_SUITE_P(Health, Causes, testing::ValuesIn(HealthCases()), NameOf);

}  // namespace
}  // namespace laggard::test
