// The rows of docs/incidents.md, by their numbers.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "scenarios/scenario.h"

namespace laggard::test {
namespace {

using enum sim::FaultKind;

void Expect(const Scenario& scenario, const std::string& finding,
            std::initializer_list<const char*> phrases) {
  const Verdict verdict = Play(scenario);
  EXPECT_EQ(verdict.Findings(), std::vector(finding.empty() ? 0 : 1, finding)) << verdict.text;
  for (const char* phrase : phrases) EXPECT_THAT(verdict.text, testing::HasSubstr(phrase));
}

void AddWorkers(FakeNode& node, const FakeProcess& like) {
  int64_t pid = 5000;
  for (const FakeProcess& rank : node.ranks) {
    for (int worker = 0; worker < 4; ++worker) {
      FakeProcess& child = node.others.emplace_back(like);
      child.pid = pid++;
      child.parent = rank.pid;
      child.allowed_cpus = rank.allowed_cpus;
    }
  }
}

TEST(Incident, No01ThermalSlowdown) {
  Expect({Fsdp(2, {kSlowGpu, 11, 4, 0.4}),
          {},
          On(1,
             [](FakeNode& node) {
               node.gpus[3].clock_reasons = kSoftwareThermalReason;
               node.gpus[3].sm_clock_mhz = 420;
               node.gpus[3].temperature_c = 90;
             })},
         "straggler/thermal", {"GPU 3 on node01 is throttled by heat", "cooling of node01"});
}

TEST(Incident, No02OneSlightlySlowGpu) {
  sim::JobSpec job = ThreeD({kSlowGpu, 21, 1.09, 0.3});
  job.steps = 60;
  Expect({job}, "straggler/unknown",
         {"rank 21", "--exclude=node02", "All checks on node02 are clean"});
}

TEST(Incident, No03FlappingNvlink) {
  Expect({Fsdp(2),
          [](FakeNode& node, int host) {
            for (FakeGpu& gpu : node.gpus) gpu.nvlink_version = 5;
            if (host == 1) node.gpus[0].nvlinks[14].recoveries = {0.2, 505};
          }},
         "node/nvlink", {"NVLink 14 of GPU 0 on node01 is retraining"});
}

TEST(Incident, No04SlowNicWithCleanCounters) {
  Expect({.job = Fsdp(4, {kSlowNetworkLink, 16, 6, 0.4}),
          .at_onset = On(2, [](FakeNode& node) { node.ports[7].bytes.per_s = 13e9 / 8; }),
          .edit_block =
              [](int rank, Block& block, bool after_onset) {
                if (rank % 8 != 7 || block.operations.empty()) return;
                const int64_t wait_ns = rank == 23 && after_onset ? 600'000'000 : 100'000'000;
                block.network_sends = {{0, (rank + 1) % 32, 4000, 2'000'000'000, wait_ns, 0}};
              }},
         "slow_collective/nic",
         {"The port next to GPU 7 on node02 is mlx5_7:1, linked at 400 Gb/s"});
}

TEST(Incident, No05CorrectableEccStorm) {
  Expect({Fsdp(1), On(0, [](FakeNode& node) { node.gpus[2].corrected_errors = {17'700, 9.6e9}; })},
         "node/memory_errors", {"GPU 2 on node00 is correcting memory errors", "17,700 a second"});
}

TEST(Incident, No06PcieStuckSlow) {
  Expect({Fsdp(1, {kSlowGpu, 4, 1.4}),
          On(0, [](FakeNode& node) { node.gpus[4].pcie_generation = 2; })},
         "straggler/pcie",
         {"GPU 4 on node00 is busy on a slow PCIe link: Gen2 x16 against Gen5 x16"});
}

TEST(Incident, No07AcsCannotBeKnown) {
  Expect({Fsdp(2, {kBandwidthDrop, 0, 1.85})}, "", {"NOTHING FOUND"});
}

TEST(Incident, No08NvlinkUnused) {
  Expect({Fsdp(1), OnAll([](FakeNode& node) {
            for (FakeGpu& gpu : node.gpus) gpu.nvlinks.fill({.bytes = {}});
            for (FakeProcess& rank : node.ranks) rank.environment = {"CUDA_VISIBLE_DEVICES=0"};
          })},
         "node/nvlink", {"node00 is leaving the NVLinks unused", "--gpus-per-node"});
}

TEST(Incident, No09TcpFallback) {
  Expect({Fsdp(2), OnAll([](FakeNode& node) {
            for (FakePort& port : node.ports) port.bytes = {};
            for (FakeProcess& rank : node.ranks) rank.libraries = {"libnccl.so.2"};
          })},
         "node/tcp_fallback", {"No rank has loaded libibverbs", "Install rdma-core"});
}

TEST(Incident, No10GpuDirectOff) {
  std::string log;
  for (const int rank : {0, 8})
    log += NcclLine(rank, "Channel 00/0 : 0[0] -> 8[0] [receive] via NET/IB/0");
  Expect({.job = Fsdp(2), .files = {{"job.log", log}}}, "node/gpudirect_off",
         {"with GPUDirect RDMA off", "a current NCCL"});
}

TEST(Incident, No11NumaPlacement) {
  Expect({Fsdp(1, {kGarbageCollection, 0, 1.8}), OnAll([](FakeNode& node) {
            for (FakeProcess& rank : node.ranks) rank.allowed_cpus = "0-95";
          })},
         "imbalance/workload", {"free to move between NUMA nodes"});
}

TEST(Incident, No12NoisyNeighbour) {
  Expect({Fsdp(2, {kSlowGpu, 9, 3, 0.4}),
          {},
          On(1,
             [](FakeNode& node) {
               node.others.push_back({.pid = 4000, .name = "md", .user = 1001, .gpu = 1});
             })},
         "straggler/gpu_shared", {"GPU 1 on node01 is shared with a process outside the job"});
}

TEST(Incident, No13CpuQuota) {
  Expect({Fsdp(1), OnAll([](FakeNode& node) {
            node.cgroups["/job"] = {.quota_cpus = 6, .throttled_share = 0.97};
          })},
         "node/cpu_quota", {"Ranks 0-7 on node00 are paused by a CPU quota", "a limit of 6 CPUs"});
}

TEST(Incident, No14DataLoaderOnOneCore) {
  Expect({Fsdp(1), OnAll([](FakeNode& node) {
            for (FakeProcess& rank : node.ranks) {
              rank.allowed_cpus = std::to_string(rank.last_cpu);
              rank.cpu_s = {0.2};
              rank.run_queue_wait_s = {0.6};
            }
            AddWorkers(node, {.cpu_s = {0.2}, .run_queue_wait_s = {0.7}});
          })},
         "node/affinity", {"the rank and its 4 workers share 1 CPU", "--cpus-per-task"});
}

TEST(Incident, No15FabricManagerMismatch) {
  Expect({.job = Fsdp(1, {kHangStalled, 0, 1, 0.1}), .from_start = OnAll([](FakeNode& node) {
                                                       for (FakeGpu& gpu : node.gpus)
                                                         gpu.fabric_failed = true;
                                                     })},
         "hang/nvlink", {"outside the NVLink fabric", "in the driver's own version"});
}

TEST(Incident, No16DataStalls) {
  Expect({Fsdp(1, {kPauses, 3, 3}), On(0, [](FakeNode& node) { node.ranks[3].state = 'D'; })},
         "straggler/host_stall", {"Rank 3 on node00 is waiting for input", "no GPU fault"});
}

TEST(Incident, No17GarbageCollection) {
  Expect({Fsdp(1, {kGarbageCollection, 0, 1.8})}, "imbalance/workload",
         {"Do not drain anything", "collect garbage on all ranks in the same step"});
}

TEST(Incident, No18OneRanksExtraWork) {
  const Verdict verdict = Play({Fsdp(1, {kHangBusy, 0, 1, 0.3})});
  EXPECT_EQ(verdict.First()["pattern"], "busy");
  EXPECT_THAT(verdict.text, testing::HasSubstr("do not drain anything"));
}

TEST(Incident, No19UnevenShards) {
  Expect({Fsdp(2, {kUnevenBatches, 0, 1.8})}, "imbalance/workload", {"Balance sequence lengths"});
}

TEST(Incident, No20CollectiveMismatch) {
  const Verdict verdict = Play({Fsdp(1, {kHangMismatch, 1, 1, 0.3})});
  EXPECT_EQ(verdict.First()["pattern"], "mismatch");
  EXPECT_THAT(verdict.text, testing::HasSubstr("restart or another node will not help"));
}

TEST(Incident, No21EveryRankStuck) {
  const Verdict verdict = Play({Fsdp(2, {kHangStalled, 0, 1, 0.3})});
  EXPECT_EQ(verdict.First()["pattern"], "stalled");
  EXPECT_THAT(verdict.text, testing::HasSubstr("GPU-hours lost"));
}

TEST(Incident, No22BugInNccl) {
  Expect({.job = Fsdp(1, {kHangStalled, 0, 1, 0.3}),
          .edit_process = [](Process& process) { process.nccl_version = "2.28.9"; },
          .flags = {"--verbose"}},
         "hang/unknown", {"try a newer NCCL", "NCCL 2.28.9", "GPU health clean"});
}

}  // namespace
}  // namespace laggard::test
