// Which readings count for which hosts, and what slow hosts share.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "recording/writer.h"
#include "scenarios/scenario.h"
#include "sim/recorder.h"
#include "support/files.h"

namespace laggard::test {
namespace {

using enum sim::FaultKind;
using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::UnorderedElementsAre;

TEST(Checks, AreAllCleanOnAHealthyJobAndComeInOrder) {
  EXPECT_THAT(Play({}).Checks("clean"),
              ElementsAre("clocks on node00", "links on node00", "affinity on node00",
                          "host_load on node00", "gpu_health on node00"));
}

TEST(Checks, KeepAFaultThatExplainsNothingApartFromTheStraggler) {
  const Verdict verdict = Play({Fsdp(1, {kSlowGpu, 5, 1.5}),
                                On(0, [](FakeNode& node) { node.gpus[5].remap_pending = true; })});
  EXPECT_THAT(verdict.Findings(), ElementsAre("straggler/unknown", "node/memory_errors"));
  EXPECT_EQ(verdict.job["findings"][1]["host"], "node00");
  EXPECT_EQ(verdict.job["findings"][1]["gpu"], 5);
}

TEST(Checks, CompareWithHostsThatTheScopeHides) {
  const Verdict verdict = Play({.job = Fsdp(2, {kSlowHost, 8, 1.5}),
                                .from_start = On(1,
                                                 [](FakeNode& node) {
                                                   for (FakeGpu& gpu : node.gpus)
                                                     Throttle(gpu, 0, 1200);
                                                 }),
                                .flags = {"--host", "node01"}});
  EXPECT_THAT(verdict.Findings(), ElementsAre("straggler/clock_locked"));
  EXPECT_THAT(verdict.Checks("found"), ElementsAre("clocks on node01"));
  EXPECT_EQ(verdict.job["checks"].size(), 5U);
}

TEST(Checks, FollowAHostWhoseClockIsAnHourOff) {
  constexpr int64_t kAheadNs = 3600 * kSecondNs;
  const Verdict verdict =
      Play({.job = Fsdp(2, {kSlowGpu, 13, 1.5}),
            .from_start = On(1, [](FakeNode& node) { Throttle(node.gpus[5], 0, 1200); }),
            .edit_block = [](int rank, Block& block, bool) {
              if (rank >= 8) return;
              for (Operation& operation : block.operations) operation.enqueue_ns += kAheadNs;
              for (ClockPair& clock : block.clocks) clock.host_ns += kAheadNs;
              if (block.life) block.life->host_ns += kAheadNs;
            }});
  EXPECT_THAT(verdict.Findings(), ElementsAre("straggler/clock_locked"));
}

TEST(Checks, UseAPastedFileThatIsNamedAfterItsHost) {
  std::string metrics;
  for (int gpu = 0; gpu < 8; ++gpu) {
    const std::string labels = "{gpu=\"" + std::to_string(gpu) + "\"} ";
    metrics += "DCGM_FI_DEV_SM_CLOCK" + labels + (gpu == 5 ? "1100\n" : "1980\n");
    metrics += "DCGM_FI_DEV_CLOCKS_EVENT_REASONS" + labels + (gpu == 5 ? "32\n" : "0\n");
  }
  const Verdict verdict = Play({.job = Fsdp(2, {kSlowGpu, 13, 1.5}),
                                .files = {{"ticket/node01-dcgm.txt", metrics}},
                                .agents = false});
  EXPECT_THAT(verdict.Findings(), ElementsAre("straggler/thermal"));
  EXPECT_THAT(verdict.Checks("unreadable"), Contains("clocks on node00"));
}

TEST(SlowNodes, AreSaidToShareWhatHealthyOnesLack) {
  const Verdict verdict = Play(
      {.job = Fsdp(4, {.kind = kTwoSlowGpus, .rank = 17, .second_rank = 26}),
       .from_start =
           [](FakeNode& node, int host) {
             if (host >= 2) node.ports[0].firmware_version = "28.36.1010";
           },
       .files = {{"topology.conf",
                  "SwitchName=leaf1 Nodes=node[00-01]\nSwitchName=leaf2 Nodes=node[02-03]\n"
                  "SwitchName=spine Switches=leaf[1-2]\n"},
                 {"racks.csv",
                  "node,rack,pdu\nnode00,r1,p1\nnode01,r2,p1\nnode02,r1,p2\nnode03,r2,p2\n"}}});
  EXPECT_THAT(verdict.Findings(), UnorderedElementsAre("straggler/unknown", "straggler/unknown"));
  EXPECT_THAT(
      verdict.text,
      AllOf(HasSubstr("node02, node03, all affected, share switch leaf2, which no healthy"),
            HasSubstr("share pdu p2"), HasSubstr("28.36.1010, which no healthy"),
            Not(HasSubstr("rack r")), Not(HasSubstr("spine")), Not(HasSubstr("share driver"))));
}

// One AllReduce of 1 ms ends each step, and the slow node's ranks reach it 380 ms after the others.
void WriteStepsOf780Ms(const std::string& folder, int rank, bool slow) {
  constexpr int kRanks = 128 * sim::kGpusPerHost;
  constexpr int64_t kStartNs = 1'790'000'000 * kSecondNs;
  Block block{.communicators = {{.id = 7, .size = kRanks, .rank = rank, .node_count = 128}}};
  for (uint64_t step = 0; step < 30; ++step) {
    const int64_t began_ns = kStartNs + static_cast<int64_t>(step) * 780 * kMillisecondNs;
    block.operations.push_back({.issue_order = step,
                                .sequence = step,
                                .bytes = 1 << 20,
                                .enqueue_ns = began_ns + kMillisecondNs,
                                .start_ns = began_ns + (slow ? 779 : 399) * kMillisecondNs,
                                .end_ns = began_ns + 780 * kMillisecondNs,
                                .function = Function::kAllReduce,
                                .timing = Timing::kTrusted});
  }
  ASSERT_FALSE(RecordingWriter(folder, sim::ProcessOf({.ranks = kRanks}, rank)).Write(block));
}

TEST(SlowNodes, OneAt780MsAmong128At400IsNamedThoughTheMeanHardlyMoves) {
  const TempDir folder;
  for (int rank = 0; rank < 128 * sim::kGpusPerHost; ++rank)
    WriteStepsOf780Ms(folder.path(), rank, rank / sim::kGpusPerHost == 77);
  const Verdict verdict = Judged(folder.path());
  ASSERT_THAT(verdict.Findings(), ElementsAre("straggler/unknown"));
  EXPECT_THAT(verdict.text, AllOf(HasSubstr("ranks 616-623 · node77"), HasSubstr("peers wait 49%"),
                                  HasSubstr("about 1.95x faster"), HasSubstr("--exclude=node77")));
  double all_s = 0;
  for (const nlohmann::json& rank : verdict.job["ranks"]) all_s += rank.value("compute_s", 0.0);
  EXPECT_NEAR(all_s / 1024 / verdict.job["ranks"][0].value("compute_s", 0.0), 1.007, 0.001);
}

}  // namespace
}  // namespace laggard::test
