#include <map>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/input_file.h"
#include "plugin/testing/plugin_fixture.h"
#include "support/command.h"

namespace laggard::test {
namespace {

using nlohmann::json;
using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;

constexpr const char* kOn = "LAGGARD_NETWORK_STEPS=1";
constexpr int64_t kUs = kMicrosecondNs;
constexpr size_t kStepBytes = 65536;

using NetworkSteps = PluginTest;

void SendStep(FakeNccl& nccl, void* context, int peer, int64_t wait_ns = 10 * kUs) {
  void* operation = nccl.StartProxyOp(context, peer);
  void* step = nccl.StartStep(context, operation);
  nccl.Send(step, kStepBytes);
  Advance(wait_ns);
  nccl.StopEvent(step);
  nccl.StopEvent(operation);
}

TEST_F(NetworkSteps, AreNotAskedForByDefault) {
  RunRank([](FakeNccl& nccl) {
    const NcclComm comm = nccl.Init();
    EXPECT_EQ(nccl.mask() & (abi::kProxyOp | abi::kProxyStep), 0);
    SendStep(nccl, comm.context, 1);
  });
  EXPECT_THAT(Read().network_sends, IsEmpty());
}

TEST_F(NetworkSteps, KeepTheWaitsForGpuPeerAndNetworkApartAndCountOverlapOnce) {
  for (int abi = 4; abi <= 7; ++abi) {
    std::filesystem::remove_all(folder_);
    RunRank(
        [](FakeNccl& nccl) {
          NcclComm comm = nccl.Init();
          const uint64_t allocations = AllocationsOnThisThread();
          void* operation = nccl.StartProxyOp(comm.context, 2);
          void* first = nccl.StartStep(comm.context, operation);
          void* second = nccl.StartStep(comm.context, operation);
          Advance(900 * kUs);
          for (int attempt = 0; attempt < 5; ++attempt) {
            nccl.TryToSend(first);
            Advance(100 * kUs);
          }
          nccl.Send(first, 1000);
          Advance(10 * kUs);
          nccl.Send(second, 24);
          Advance(20 * kUs);
          nccl.StopEvent(second);
          nccl.StopEvent(second);
          Advance(40 * kUs);
          nccl.StopEvent(first);
          EXPECT_EQ(nccl.StartStep(comm.context, nccl.StartProxyOp(comm.context, 2, false)),
                    nullptr);
          EXPECT_EQ(AllocationsOnThisThread(), allocations);
          RunKernel(nccl, nccl.Enqueue(comm), 100 * kUs);
        },
        {{kOn}, abi});
    EXPECT_THAT(Read().network_sends, ElementsAre(FieldsAre(0, 2, 2, 1024, 70 * kUs, 500 * kUs)));
    EXPECT_THAT(Read().operations, ElementsAre(IsTimed(100 * kUs)));
  }
}

TEST_F(NetworkSteps, ComeInEachSecondsBlock) {
  RunRank(
      [](FakeNccl& nccl) {
        const NcclComm comm = nccl.Init();
        for (int i = 0; i < 30; ++i) SendStep(nccl, comm.context, 1, 100 * kMillisecondNs);
      },
      {{kOn}});
  const Recorded recorded = Read();
  EXPECT_GE(recorded.network_sends.size(), 3);
  int64_t wait_ns = 0;
  for (const NetworkSends& sends : recorded.network_sends) wait_ns += sends.send_wait_ns;
  EXPECT_EQ(wait_ns, 3 * kSecondNs);
}

TEST_F(NetworkSteps, SentForAnotherRankUnderPxnGoToTheRightCommunicator) {
  // The other rank made its communicators in another order, and has one that we are not in.
  const std::string printed = RunRank(
      [](FakeNccl& nccl) {
        for (const uint64_t id : {0x222, 0x111, 0x333}) {
          std::fprintf(stderr, "%p ", nccl.Init({.id = id, .rank = 1}).context);
        }
      },
      {{kOn}});
  std::filesystem::remove_all(folder_);
  RunRank(
      [&](FakeNccl& nccl) {
        for (const uint64_t id : {0x111, 0x222, 0x444}) nccl.Init({.id = id});
        std::istringstream contexts(printed);
        int peer = 1;
        for (void* context = nullptr; contexts >> context;) SendStep(nccl, context, peer++);
        SendStep(nccl, &peer, 1);
      },
      {{kOn}});
  EXPECT_THAT(Read().network_sends, ElementsAre(FieldsAre(0, 2, 1, kStepBytes, 10 * kUs, 0),
                                                FieldsAre(1, 1, 1, kStepBytes, 10 * kUs, 0)));
}

TEST_F(NetworkSteps, LeftOpenByAbortsUseUpNoSlots) {
  RunRank(
      [](FakeNccl& nccl) {
        const NcclComm lasting = nccl.Init({.id = 1});
        void* stale = nullptr;
        for (int round = 0; round < 12; ++round) {
          const NcclComm aborted = nccl.Init({.id = 2, .size = 2000});
          for (int peer = 0; peer < aborted.size; ++peer) {
            stale = nccl.StartStep(aborted.context, nccl.StartProxyOp(aborted.context, peer));
            nccl.Send(stale, kStepBytes);
          }
          nccl.Finalize(aborted);
        }
        nccl.StopEvent(stale);
        SendStep(nccl, lasting.context, 3);
        SendStep(nccl, lasting.context, lasting.size);
      },
      {{kOn}});
  EXPECT_THAT(Read().network_sends, ElementsAre(FieldsAre(0, 3, 1, kStepBytes, 10 * kUs, 0)));
  EXPECT_THAT(Read().notes, IsEmpty());
}

TEST_F(NetworkSteps, ToTooManyPeersAreLeftOutWithANote) {
  RunRank(
      [](FakeNccl& nccl) {
        const NcclComm comm = nccl.Init({.size = 5000});
        for (int peer = 0; peer < comm.size; ++peer) SendStep(nccl, comm.context, peer);
      },
      {{kOn}});
  EXPECT_THAT(Read().network_sends, SizeIs(testing::AllOf(testing::Gt(3000), testing::Le(4096))));
  EXPECT_THAT(Read().notes, ElementsAre(HasSubstr("too many peers")));
}

// A ring over four hosts, whose one communicator sets no host apart. While `slow` holds, what
// node2 sends and receives takes four times as long, and so does every AllReduce.
class RingOfHosts : public PluginTest {
 protected:
  json Findings(const std::function<bool(int step)>& slow, const std::string& setting = kOn) {
    std::filesystem::remove_all(folder_);
    for (int rank = 0; rank < 4; ++rank) {
      RunRank(
          [&](FakeNccl& nccl) {
            NcclComm comm = nccl.Init({.size = 4, .rank = rank, .node_count = 4});
            for (int step = 0; step < 80; ++step) RunStep(nccl, comm, slow(step));
          },
          {{setting, "RANK=" + std::to_string(rank), "LAGGARD_HOST=node" + std::to_string(rank)}});
    }
    const CommandResult result = RunLaggard({"analyze", "--format", "json", folder_});
    return json::parse(result.out).at("jobs").at(0).at("findings");
  }

 private:
  static void RunStep(FakeNccl& nccl, NcclComm& comm, bool slow) {
    constexpr int64_t kHealthyNs = 1000 * kUs;
    const int peer = (comm.rank + 1) % comm.size;
    const int64_t pace_ns = slow ? 4 * kHealthyNs : kHealthyNs;
    const int64_t own_ns = comm.rank == 2 || peer == 2 ? pace_ns : kHealthyNs;
    Advance(60 * kMillisecondNs);
    NcclTask task = nccl.Enqueue(comm, {.count = 1 << 20});
    nccl.Start(task, GpuNowNs());
    for (int i = 0; i < 12; ++i) {
      SendStep(nccl, comm.context, peer, own_ns);
      Advance(pace_ns - own_ns);
    }
    nccl.End(task, GpuNowNs());
  }
};

TEST_F(RingOfHosts, StepsNameTheHostBehindADropOrASlowStart) {
  for (const int first_slow_step : {40, 0}) {
    const json findings = Findings([&](int step) { return step >= first_slow_step; });
    ASSERT_THAT(findings, SizeIs(1));
    EXPECT_EQ(findings[0].at("kind"), "slow_collective");
    EXPECT_EQ(findings[0].at("cause"), "nic");
    EXPECT_EQ(findings[0].at("suspect_hosts"), json({"node2"}));
    EXPECT_NEAR(findings[0].at("speedup_if_fixed").get<double>(), 108.0 / 72, 0.05);
  }
  EXPECT_THAT(Findings([](int) { return false; }), IsEmpty());
}

TEST_F(RingOfHosts, WithoutStepsTheReportAsksForThem) {
  const json findings = Findings([](int step) { return step >= 40; }, "LAGGARD_NETWORK_STEPS=0");
  ASSERT_THAT(findings, SizeIs(1));
  EXPECT_THAT(findings[0].at("suspect_hosts"), IsEmpty());
  EXPECT_THAT(findings[0].at("advice").dump(), HasSubstr(kOn));
}

// Steps and bytes, by communicator id and peer.
using Sent = std::map<std::pair<uint64_t, int>, std::pair<uint64_t, uint64_t>>;

Sent SentAccordingToNccl(const std::string& path) {
  Sent sent;
  std::map<int, uint64_t> ids;
  std::map<int, json> events;
  std::istringstream lines(InputFile(path).ReadRest());
  for (std::string line; std::getline(lines, line);) {
    const json call = json::parse(line);
    if (call.at("call") == "init") {
      ids[call.at("ctx")] = std::stoull(call.at("commId").get<std::string>(), nullptr, 16);
    } else if (call.at("call") == "start") {
      events[call.at("h")] = call;
    } else if (call.value("state", "") == "ProxyStepSendWait") {
      events[call.at("h")]["sent"] = call.at("transSize");
    } else if (call.at("call") == "stop" && events[call.at("h")].contains("sent")) {
      const json& step = events[call.at("h")];
      auto& [steps, bytes] = sent[{ids[step.at("ctx")], events[step.at("parent")].at("peer")}];
      ++steps;
      bytes += step.at("sent").get<uint64_t>();
    }
  }
  return sent;
}

class RecordedNetworkSteps : public PluginTest, public testing::WithParamInterface<const char*> {};
INSTANTIATE_TEST_SUITE_P(Recorded, RecordedNetworkSteps,
                         testing::Values("2.27.7-twonode-late-all", "2.28.9-twonode-late-all",
                                         "2.30.7-twonode-hang-all", "2.30.7-twonode-mixed-all"));

TEST_P(RecordedNetworkSteps, AddUpToWhatNcclSentAndBlameNoNic) {
  const std::string scenario = std::string("nccl-callbacks/") + GetParam();
  SKIP_WITHOUT_SHARED(scenario);
  const CommandResult result =
      RunCommand({SharedPath("tools/replay"), PluginPath(), SharedPath(scenario)},
                 {"LAGGARD_ENABLE=1", kOn, "LAGGARD_DIR=" + folder_.string()});
  ASSERT_EQ(result.exit_code, 0) << result.err;
  const std::vector<Recorded> ranks = ReadRecordings(folder_);
  ASSERT_THAT(ranks, SizeIs(4));
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    Sent sent;
    for (const NetworkSends& sends : ranks[rank].network_sends) {
      auto& [steps, bytes] =
          sent[{ranks[rank].communicators.at(sends.communicator).id, sends.peer}];
      steps += sends.steps;
      bytes += sends.bytes;
      EXPECT_GT(sends.send_wait_ns, 0);
    }
    EXPECT_THAT(sent, testing::Not(IsEmpty()));
    EXPECT_EQ(sent, SentAccordingToNccl(
                        SharedPath(scenario + "/rank" + std::to_string(rank) + ".jsonl.gz")));
  }
  const CommandResult report = RunLaggard({"analyze", "--format", "json", folder_});
  for (const json& finding : json::parse(report.out).at("jobs").at(0).value("findings", json())) {
    EXPECT_NE(finding.at("cause"), "nic");
  }
}

}  // namespace
}  // namespace laggard::test
