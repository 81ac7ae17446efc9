// The ways in which NCCL's profiler interface crashes, stalls or misleads a plugin. The list in
// docs/plugin.md has the same numbers.

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "plugin/testing/plugin_fixture.h"
#include "support/command.h"

namespace laggard::test {
namespace {

using nlohmann::json;
using testing::AllOf;
using testing::Contains;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;

constexpr int64_t kKernelNs = 100 * kMicrosecondNs;

class PluginTrap : public PluginTest {
 protected:
  // Runs `step` 40 times on each of four ranks, whose clocks begin alike, and gives the report.
  json Analyze(const std::function<void(FakeNccl&, NcclComm&, int step)>& step,
               const std::string& setting = "LAGGARD_KERNEL_EVENTS=1") {
    std::filesystem::remove_all(folder_);
    for (int rank = 0; rank < 4; ++rank) {
      RunRank(
          [&](FakeNccl& nccl) {
            NcclComm comm = nccl.Init({.size = 4, .rank = rank});
            for (int i = 0; i < 40; ++i) step(nccl, comm, i);
            nccl.Finalize(comm);
          },
          {{"RANK=" + std::to_string(rank), "WORLD_SIZE=4", setting}});
    }
    const CommandResult result = RunLaggard({"analyze", "--format", "json", folder_});
    EXPECT_EQ(result.exit_code, 0) << result.err;
    return json::parse(result.out).at("jobs").at(0);
  }
};

// "straggler 2", for each finding.
std::vector<std::string> Findings(const json& job) {
  std::vector<std::string> findings;
  for (const json& finding : job.at("findings")) {
    std::string& text = findings.emplace_back(finding.at("kind"));
    for (const json& rank : finding.value("ranks", json::array())) {
      text += " " + rank.at("rank").dump();
    }
  }
  return findings;
}

TEST_F(PluginTrap, Trap01ContextsAndParentsOfAnotherProcessAreNeverFollowed) {
  RunRank([](FakeNccl& nccl) {
    NcclComm comm = nccl.Init();
    const NcclTask own = nccl.Enqueue(comm);
    void* unreadable = mmap(nullptr, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    // Another rank's values may also equal ours.
    for (const auto& [context, parent] :
         {std::pair(unreadable, unreadable), std::pair(comm.context, own.handle)}) {
      for (const uint64_t type : {abi::kProxyOp, abi::kProxyStep, abi::kNetPlugin}) {
        void* handle = nullptr;
        abi::StateArgs args{.transferred_bytes = 4096};
        nccl.StartEvent(context, &handle, {.type = type, .parent = parent});
        nccl.RecordState(parent, abi::kProxyStepSendWait, &args);
        nccl.StopEvent(parent);
      }
    }
    RunKernel(nccl, {.context = unreadable, .handle = unreadable, .channel_count = 2});
    RunKernel(nccl, own, kKernelNs);
  });
  EXPECT_THAT(Read().operations, ElementsAre(IsTimed(kKernelNs)));
}

TEST_F(PluginTrap, Trap02AnOperationOutlivesItsStop) {
  RunRank([](FakeNccl& nccl) {
    NcclComm slow = nccl.Init({.id = 1});
    NcclComm busy = nccl.Init({.id = 2});
    const NcclTask stopped_long_ago = nccl.Enqueue(slow);
    for (int i = 0; i < 30000; ++i) RunKernel(nccl, nccl.Enqueue(busy), kKernelNs);
    RunKernel(nccl, stopped_long_ago, 7 * kKernelNs);
  });
  const Recorded recorded = Read();
  ASSERT_THAT(recorded.operations, SizeIs(30001));
  EXPECT_THAT(recorded.operations.front(), IsTimed(7 * kKernelNs));
}

TEST_F(PluginTrap, Trap03TheLibraryStaysAfterDlcloseAndRecordsAgain) {
  RunRank([](FakeNccl& nccl) {
    const auto use = [&] {
      NcclComm comm = nccl.Init();
      RunKernel(nccl, nccl.Enqueue(comm), kKernelNs);
      Advance(kSecondNs);
      nccl.Finalize(comm);
    };
    use();
    std::destroy_at(&nccl);
    void* still_there = dlopen(PluginPath().c_str(), RTLD_NOW | RTLD_NOLOAD);
    EXPECT_TRUE(still_there != nullptr && dlclose(still_there) == 0);
    std::construct_at(&nccl, PluginPath(), 6);
    use();
  });
  const Recorded recorded = Read();
  EXPECT_THAT(recorded.communicators, SizeIs(2));
  EXPECT_THAT(recorded.operations, ElementsAre(IsTimed(kKernelNs), IsTimed(kKernelNs)));
}

// FakeNccl throws if `init` returns an error.
TEST_F(PluginTrap, Trap04InitNeverFailsOrGivesANullContext) {
  RunRank([](FakeNccl& nccl) { EXPECT_NE(nccl.Init().context, nullptr); }, {{"LAGGARD_ENABLE=0"}});
  RunRank([](FakeNccl& nccl) {
    EXPECT_NE(nccl.Init({.size = 0}).context, nullptr);
    EXPECT_NE(nccl.Init({.size = 2, .rank = -1}).context, nullptr);
    for (uint64_t id = 0; id < 4100; ++id) ASSERT_NE(nccl.Init({.id = id}).context, nullptr);
  });
  const std::string err = RunRank([](FakeNccl& nccl) {
    const rlimit no_more_memory{};
    setrlimit(RLIMIT_AS, &no_more_memory);
    EXPECT_NE(nccl.Init().context, nullptr);
    EXPECT_EQ(nccl.mask(), 0);
  });
  EXPECT_THAT(err, HasSubstr("the job runs on"));
}

TEST_F(PluginTrap, Trap05CallbacksAfterFinalizeReachNoOtherCommunicator) {
  RunRank([](FakeNccl& nccl) {
    NcclComm old = nccl.Init({.id = 1});
    const NcclTask in_flight = nccl.Enqueue(old);
    nccl.Finalize(old);
    NcclComm next = nccl.Init({.id = 2});
    const NcclTask task = nccl.Enqueue(next);
    void* handle = nullptr;
    nccl.StartEvent(old.context, &handle, {.type = abi::kProxyCtrl});
    RunKernel(nccl, in_flight, 3 * kKernelNs);
    RunKernel(nccl, nccl.Enqueue(old), 5 * kKernelNs);
    nccl.Finalize(old);
    RunKernel(nccl, task, kKernelNs);
    RunKernel(nccl, nccl.Enqueue(next), 2 * kKernelNs);
  });
  EXPECT_THAT(Read().operations, ElementsAre(IsTimed(kKernelNs), IsTimed(2 * kKernelNs)));
}

TEST_F(PluginTrap, Trap06ASmallDevShmTurnsKernelEventsOffUpTo230) {
  const auto run = [&](int abi, uint64_t free_mb, bool kernel_events) {
    return RunRank(
        [&](FakeNccl& nccl) {
          UseFakeGpu(0);
          Disk().free_shared_memory_bytes = free_mb << 20;
          nccl.Init();
          EXPECT_EQ((nccl.mask() & abi::kKernelCh) != 0, kernel_events);
        },
        {.abi = abi});
  };
  EXPECT_THAT(run(6, 64, false), HasSubstr("--shm-size"));
  EXPECT_THAT(Read().notes, ElementsAre(HasSubstr("/dev/shm")));
  EXPECT_EQ(run(6, 1024, true), "");
  EXPECT_EQ(run(7, 64, true), "");
}

TEST_F(PluginTrap, Trap06ALoneFirstRankDoesNotHideASmallDevShm) {
  RunRank([](FakeNccl& nccl) {
    UseFakeGpu(0);
    Disk().free_shared_memory_bytes = 64 << 20;
    nccl.Init({.size = 1});
    EXPECT_EQ(nccl.mask() & abi::kKernelCh, 0);
  });
}

TEST_F(PluginTrap, Trap06ADevShmThatFillsLaterGivesOneWarning) {
  const std::string err = RunRank([](FakeNccl& nccl) {
    UseFakeGpu(0);
    nccl.Init({.id = 1});
    Disk().free_shared_memory_bytes = 64 << 20;
    nccl.Init({.id = 2});
    nccl.Init({.id = 3});
  });
  EXPECT_THAT(err, HasSubstr("LAGGARD_KERNEL_EVENTS=0"));
  EXPECT_EQ(std::ranges::count(err, '\n'), 1);
}

TEST_F(PluginTrap, Trap07HandlesAreAlwaysWrittenAndStaleStopsAreHarmless) {
  RunRank([](FakeNccl& nccl) {
    NcclComm comm = nccl.Init();
    NcclTask task = nccl.Enqueue(comm);
    nccl.Start(task, GpuNowNs());
    for (const uint64_t type : {abi::kProxyOp, abi::kProxyStep, abi::kNetPlugin, abi::kGroupApi,
                                abi::kKernelCh, abi::kKernelPhase, abi::kKernelPhase << 1}) {
      void* reused = task.channels[0];
      nccl.StartEvent(comm.context, &reused, {.type = type});
      EXPECT_EQ(reused, nullptr) << type;
    }
    for (void* handle : {static_cast<void*>(nullptr), task.call, task.handle, task.channels[0]}) {
      nccl.RecordState(handle, abi::kKernelChStop, nullptr);
      nccl.StopEvent(handle);
      nccl.StopEvent(handle);
    }
    Advance(kKernelNs);
    nccl.End(task, GpuNowNs());
  });
  EXPECT_THAT(Read().operations, ElementsAre(IsTimed(kKernelNs)));
}

// A callback, `finalize` or exit that waited for the disk would never return.
TEST_F(PluginTrap, Trap08AStuckDiskHoldsUpNoCallback) {
  RunRank(
      [](FakeNccl& nccl) {
        Disk().stuck = true;
        NcclComm comm = nccl.Init();
        for (int64_t i = 1; i <= 200000; ++i) {
          NcclTask task = nccl.Enqueue(comm);
          nccl.Start(task, i * kMillisecondNs);
          nccl.End(task, i * kMillisecondNs + kKernelNs);
        }
        nccl.Finalize(comm);
        nccl.Init();
      },
      {.real_clock = true});
  EXPECT_THAT(ReadRecordings(folder_), IsEmpty());
}

TEST_F(PluginTrap, Trap09TheMaskNeverChanges) {
  RunRank([](FakeNccl& nccl) {
    UseFakeGpu(0);
    NcclComm comm = nccl.Init();
    const int mask = nccl.mask();
    EXPECT_NE(mask & abi::kKernelCh, 0);
    Disk().full = true;
    Disk().free_shared_memory_bytes = 1 << 20;
    setenv("LAGGARD_KERNEL_EVENTS", "0", 1);
    for (int i = 0; i < 40000; ++i) nccl.Enqueue(comm);
    Advance(2 * kSecondNs);
    EXPECT_EQ(nccl.mask(), mask);
    nccl.Finalize(comm);
    EXPECT_EQ(nccl.mask(), mask);
    nccl.Init();
    EXPECT_EQ(nccl.mask(), mask);
  });
}

TEST_F(PluginTrap, Trap10AWrongChannelCountLeavesNothingPending) {
  RunRank([](FakeNccl& nccl) {
    NcclComm comm = nccl.Init();
    for (const NcclCall& call : {NcclCall{.function = "Send", .peer = 1, .channel_count = 8},
                                 NcclCall{.channel_count = 0, .algorithm = "COLLNET_DIRECT"}}) {
      NcclTask task = nccl.Enqueue(comm, call);
      task.channel_count = 2;
      RunKernel(nccl, task, kKernelNs);
    }
    Advance(3 * kSecondNs);
  });
  const Recorded recorded = Read();
  EXPECT_THAT(recorded.operations, ElementsAre(IsTimed(kKernelNs), IsTimed(kKernelNs)));
  const SignOfLife& before_exit = recorded.lives.at(recorded.lives.size() - 2);
  EXPECT_THAT(before_exit.unfinished, IsEmpty());
}

TEST_F(PluginTrap, Trap11NoStartAllocates) {
  RunRank([](FakeNccl& nccl) {
    const uint64_t before_init = AllocationsOnThisThread();
    NcclComm comm = nccl.Init();
    const uint64_t after_init = AllocationsOnThisThread();
    EXPECT_GT(after_init, before_init) << "the plugin's allocations are not being counted";
    for (int i = 0; i < 40000; ++i) {
      NcclTask never_ended =
          nccl.Enqueue(comm, {.function = i % 2 == 0 ? "Recv" : "Reduce", .peer = 1});
      nccl.Start(never_ended, GpuNowNs());
      void* never_stopped = nullptr;
      nccl.StartEvent(comm.context, &never_stopped,
                      {.type = abi::kProxyStep, .parent = never_ended.handle});
    }
    EXPECT_EQ(AllocationsOnThisThread(), after_init);
  });
}

TEST_F(PluginTrap, Trap12AnEndThatGoesToAStaleHandleSpoilsNeitherOperation) {
  RunRank([](FakeNccl& nccl) {
    NcclComm comm = nccl.Init();
    NcclTask first = nccl.Enqueue(comm);
    nccl.Start(first, GpuNowNs());
    Advance(kKernelNs);
    nccl.End(first, GpuNowNs());
    for (const uint8_t channel_count : {2, 1}) {
      NcclTask task = nccl.Enqueue(comm, {.channel_count = channel_count});
      task.channels[0] = first.channels[0];
      if (channel_count == 2) nccl.StartChannel(task, 1, GpuNowNs());
      Advance(2 * kKernelNs);
      nccl.End(task, GpuNowNs());
    }
    RunKernel(nccl, nccl.Enqueue(comm), 3 * kKernelNs);
    Advance(2 * kSecondNs);
  });
  const Recorded recorded = Read();
  EXPECT_THAT(recorded.operations,
              ElementsAre(IsTimed(kKernelNs), IsTimed(2 * kKernelNs), HasTiming(Timing::kUntimed),
                          IsTimed(3 * kKernelNs)));
  EXPECT_THAT(recorded.lives.at(recorded.lives.size() - 2).unfinished, IsEmpty());
}

// The nth operation takes n kernel times. From the fourth on, the first `shifted_channels` of two
// give the stamps of the operation before.
void RunWithShiftedChannels(FakeNccl& nccl, uint8_t shifted_channels) {
  NcclComm comm = nccl.Init();
  std::pair<int64_t, int64_t> previous;
  for (int n = 1; n <= 6; ++n) {
    NcclTask task = nccl.Enqueue(comm);
    const std::pair own(GpuNowNs(), GpuNowNs() + n * kKernelNs);
    Advance(10 * kMillisecondNs);
    for (uint8_t channel = 0; channel < 2; ++channel) {
      const auto [start_ns, end_ns] = n >= 4 && channel < shifted_channels ? previous : own;
      nccl.StartChannel(task, channel, start_ns);
      nccl.EndChannel(task, channel, end_ns);
    }
    previous = own;
  }
}

TEST_F(PluginTrap, Trap13AChannelWithEarlierStampsIsLeftOut) {
  RunRank([](FakeNccl& nccl) { RunWithShiftedChannels(nccl, 1); });
  const Recorded recorded = Read();
  ASSERT_THAT(recorded.operations, SizeIs(6));
  for (int n = 1; n <= 6; ++n) EXPECT_THAT(recorded.operations[n - 1], IsTimed(n * kKernelNs));
}

TEST_F(PluginTrap, Trap13WithAllChannelsShiftedOperationsAreCountedAndNotTimed) {
  RunRank([](FakeNccl& nccl) { RunWithShiftedChannels(nccl, 2); });
  const Recorded recorded = Read();
  const auto distrusted = HasTiming(Timing::kDistrusted);
  EXPECT_THAT(recorded.operations,
              ElementsAre(IsTimed(kKernelNs), IsTimed(2 * kKernelNs), IsTimed(3 * kKernelNs),
                          distrusted, distrusted, distrusted));
  EXPECT_THAT(recorded.notes, ElementsAre(HasSubstr("times of other operations")));
}

TEST_F(PluginTrap, Trap13StampsThatALaterOperationOverwroteAreDistrusted) {
  constexpr int kBurst = 100;
  constexpr int kNcclRing = 64;
  RunRank([](FakeNccl& nccl) {
    NcclComm comm = nccl.Init();
    std::vector<NcclTask> tasks(kBurst);
    for (NcclTask& task : tasks) task = nccl.Enqueue(comm);
    const int64_t first_ns = GpuNowNs();
    Advance(kBurst * kMillisecondNs);
    for (int i = 0; i < kBurst; ++i) {
      const int in_slot = i + kNcclRing < kBurst ? i + kNcclRing : i;
      nccl.Start(tasks[i], first_ns + in_slot * kMillisecondNs);
      nccl.End(tasks[i], first_ns + in_slot * kMillisecondNs + kKernelNs);
    }
  });
  const std::vector<Operation> operations = Read().operations;
  ASSERT_THAT(operations, SizeIs(kBurst));
  EXPECT_THAT(std::span(operations).first(kBurst - kNcclRing),
              Each(HasTiming(Timing::kDistrusted)));
  EXPECT_THAT(std::span(operations).last(kNcclRing), Each(IsTimed(kKernelNs)));
}

TEST_F(PluginTrap, Trap13StampsThatCannotBeTimesAreDistrusted) {
  RunRank([](FakeNccl& nccl) {
    const int64_t now_ns = GpuNowNs();
    const std::array<std::pair<int64_t, int64_t>, 3> stamps = {
        {{0, 0}, {now_ns, now_ns - kKernelNs}, {now_ns, -1}}};
    for (uint64_t id = 0; id < stamps.size(); ++id) {
      NcclComm comm = nccl.Init({.id = id});
      NcclTask task = nccl.Enqueue(comm);
      nccl.Start(task, stamps[id].first);
      nccl.End(task, stamps[id].second);
    }
  });
  EXPECT_THAT(Read().operations, AllOf(SizeIs(3), Each(HasTiming(Timing::kDistrusted))));
}

TEST_F(PluginTrap, Trap14TheDurationIsTheKernelsAndNotTheCallbacks) {
  RunRank([](FakeNccl& nccl) {
    NcclComm comm = nccl.Init();
    NcclTask task = nccl.Enqueue(comm);
    Advance(300 * kMillisecondNs);
    nccl.Start(task, GpuNowNs() - 20 * kMillisecondNs);
    nccl.End(task, GpuNowNs() - 5 * kMillisecondNs);
  });
  EXPECT_THAT(Read().operations, ElementsAre(IsTimed(15 * kMillisecondNs)));
}

TEST_F(PluginTrap, Trap15TheLateRankIsNamedThoughItsKernelIsShortestAndItsClockIsBehind) {
  const json job = Analyze([](FakeNccl& nccl, NcclComm& comm, int /*step*/) {
    const int64_t skew_ns = std::array{0, 900, -700, 250}[comm.rank] * kMillisecondNs;
    const int64_t late_ns = comm.rank == 2 ? 15 * kMillisecondNs : 0;
    NcclTask task = nccl.Enqueue(comm);
    Advance(30 * kMillisecondNs + late_ns);
    nccl.Start(task, GpuNowNs() + skew_ns);
    Advance(16 * kMillisecondNs - late_ns);
    nccl.End(task, GpuNowNs() + skew_ns);
  });
  EXPECT_THAT(Findings(job), ElementsAre("straggler 2"));
}

TEST_F(PluginTrap, Trap16BytesFollowNcclTests) {
  RunRank([](FakeNccl& nccl) {
    NcclComm comm = nccl.Init({.size = 4});
    RunKernel(nccl, nccl.Enqueue(comm, {"AllGather", 1000, "ncclInt8"}));
    RunKernel(nccl, nccl.Enqueue(comm, {"ReduceScatter", 1000, "ncclFloat16"}));
    RunKernel(nccl, nccl.Enqueue(comm, {"AllReduce", 1000, "Unknown"}));
  });
  const std::vector<Operation> operations = Read().operations;
  ASSERT_THAT(operations, SizeIs(3));
  EXPECT_EQ(operations[0].bytes, 4000);
  EXPECT_EQ(operations[1].bytes, 8000);
  EXPECT_EQ(operations[2].bytes, 1000);
  EXPECT_EQ(operations[2].data_type, DataType::kUint8);
}

// From midway a small AllReduce shows the stamps of a large one. Alone, that is a slow link.
TEST_F(PluginTrap, Trap16StampsSharedInAGroupAreNoBandwidthDrop) {
  const auto job = [&](bool grouped) {
    return Analyze([&](FakeNccl& nccl, NcclComm& comm, int step) {
      const std::array calls = {NcclCall{.count = 1 << 22}, NcclCall{.count = 1 << 28}};
      std::array<NcclTask, 2> tasks;
      Advance(30 * kMillisecondNs);
      if (step < 20 || !grouped) {
        RunKernel(nccl, nccl.Enqueue(comm, calls[0]), (step < 20 ? 1 : 20) * kMillisecondNs);
        RunKernel(nccl, nccl.Enqueue(comm, calls[1]), 19 * kMillisecondNs);
        return;
      }
      nccl.Enqueue(comm, calls, tasks);
      for (NcclTask& task : tasks) nccl.Start(task, GpuNowNs());
      Advance(20 * kMillisecondNs);
      for (const NcclTask& task : tasks) nccl.End(task, GpuNowNs());
    });
  };
  EXPECT_THAT(Findings(job(/*grouped=*/true)), IsEmpty());
  EXPECT_THAT(Findings(job(/*grouped=*/false)), ElementsAre("slow_collective"));
}

TEST_F(PluginTrap, Trap17CallsWithoutAnOperationAreReportedAndLeaveAGap) {
  const json job = Analyze([](FakeNccl& nccl, NcclComm& comm, int /*step*/) {
    RunKernel(nccl, nccl.Enqueue(comm), kMillisecondNs);
    nccl.Call(comm, {.function = "Broadcast"});
    Advance(45 * kMillisecondNs);
  });
  EXPECT_THAT(
      job.at("blind_spots").get<std::vector<std::string>>(),
      Contains(AllOf(HasSubstr("160 Broadcast calls"), HasSubstr("NCCL_ALLGATHERV_ENABLE=0"))));
  EXPECT_THAT(Findings(job), IsEmpty());
  const std::vector<Operation> operations = ReadRecordings(folder_).at(0).operations;
  ASSERT_THAT(operations, SizeIs(40));
  for (const Operation& operation : operations) {
    EXPECT_EQ(operation.follows_gap, operation.issue_order > 0) << operation.issue_order;
  }
}

TEST_F(PluginTrap, Trap18WithoutKernelEventsALateCpuIsStillNamed) {
  const json job = Analyze(
      [](FakeNccl& nccl, NcclComm& comm, int step) {
        EXPECT_EQ(nccl.mask() & (abi::kKernelCh | abi::kProxyOp | abi::kProxyStep), 0);
        const int64_t late_ns = comm.rank == 1 && step >= 20 ? 25 * kMillisecondNs : 0;
        Advance(10 * kMillisecondNs + late_ns);
        nccl.Enqueue(comm);
        Advance((step >= 20 ? 40 : 15) * kMillisecondNs - late_ns);
      },
      "LAGGARD_KERNEL_EVENTS=0");
  EXPECT_THAT(Findings(job), ElementsAre("straggler 1"));
  EXPECT_THAT(job.at("blind_spots").get<std::vector<std::string>>(),
              Contains(HasSubstr("GPU times")));
}

}  // namespace
}  // namespace laggard::test
