#include "diagnosis/hang_watch.h"

#include <gtest/gtest.h>

#include "model/rank_names.h"
#include "sim/job_draw.h"
#include "sim/job_model.h"
#include "support/hang_job.h"

namespace laggard {
namespace {

using test::HangJob;

std::vector<Finding> Find(const HangJob& job, bool live = false) {
  HangWatch watch;
  for (const HangJob::Rank& rank : job.ranks) {
    if (rank.blocks.empty()) continue;
    const size_t process = watch.AddProcess(rank.process);
    for (const Block& block : rank.blocks) watch.Add(process, block);
  }
  return watch.Findings(live ? std::optional(job.now_ns) : std::nullopt);
}

// "absent: rank 2; ranks 0, 1, 3", origins first.
std::string Verdict(const HangJob& job, bool live = false) {
  std::string text;
  for (const Finding& finding : Find(job, live)) {
    text += std::string(Name(finding.pattern)) + ": " + DescribeRanks(finding.ranks) + "; " +
            DescribeRanks(finding.victims);
  }
  return text;
}

std::string LiveVerdict(const HangJob& job) { return Verdict(job, true); }

HangJob Running(int size = 4) {
  HangJob job(size);
  job.Steps(200, 0.05, job.all);
  return job;
}

Operation Call(Function function, Timing timing, int peer = -1) {
  return {.peer = peer, .function = function, .timing = timing};
}

TEST(HangWatch, NamesTheRankThatNeverIssued) {
  HangJob job = Running();
  const int64_t start_ns = job.now_ns;
  job.Enter({0, 1, 3});
  job.Pass(7);
  EXPECT_EQ(LiveVerdict(job), "");
  job.Pass(2);
  ASSERT_EQ(LiveVerdict(job), "absent: rank 2; ranks 0, 1, 3");
  const Finding finding = Find(job, true).front();
  EXPECT_EQ(finding.summary, "3 ranks have waited for 9.0 s: rank 2 never issued AllReduce 200.");
  EXPECT_EQ(finding.start_ns, start_ns);
  EXPECT_EQ(finding.confidence, Confidence::kHigh);
  EXPECT_EQ(finding.advice.front(), "See where it is, on node2: `py-spy dump --native --pid 102`");
}

TEST(HangWatch, FollowsWaitsThroughCommunicatorsAndSendRecv) {
  HangJob job = Running(6);
  const int pair = job.AddCommunicator({2, 3});
  job.Steps(5, 0.05, {2, 3}, pair);
  job.Enter({0, 1, 4});
  job.Enter({3}, pair);
  job.Issue({2}, Call(Function::kRecv, Timing::kStarted, 5));
  job.Pass(10);
  EXPECT_EQ(Verdict(job), "absent: rank 5; ranks 0-4");
}

TEST(HangWatch, TellsDeadFromAbsent) {
  HangJob job = Running();
  job.Enter(job.all);
  job.Pass(1);
  job.ranks[1].is_gone = true;
  job.Pass(10);
  EXPECT_EQ(LiveVerdict(job), "dead: rank 1; ranks 0, 2, 3");

  HangJob exited = Running();
  exited.Exit({3});
  exited.Enter({0, 1, 2});
  exited.Pass(3);
  EXPECT_EQ(Verdict(exited), "dead: rank 3; ranks 0-2");
}

TEST(HangWatch, AVictimThatTimesOutFirstIsNotDead) {
  HangJob job = Running();
  job.Enter({0, 1, 3});
  job.Pass(20);
  job.ranks[0].is_gone = true;
  job.Pass(100);
  EXPECT_EQ(Verdict(job), "absent: rank 2; ranks 0, 1, 3");
}

TEST(HangWatch, BusyTakesMoreThanSpinningLikeTheOthers) {
  const auto verdict = [](double cores, uint64_t io_bytes_per_s) {
    HangJob job = Running();
    job.Enter({1, 2, 3});
    job.ranks[0].cores = cores;
    job.ranks[0].io_bytes_per_s = io_bytes_per_s;
    job.Pass(10);
    return Verdict(job);
  };
  EXPECT_EQ(verdict(1, 1000), "absent: rank 0; ranks 1-3");
  EXPECT_EQ(verdict(3, 0), "busy: rank 0; ranks 1-3");
  EXPECT_EQ(verdict(0.1, 50'000'000), "busy: rank 0; ranks 1-3");
}

TEST(HangWatch, NamesTheRankWhoseCallDiffers) {
  const Operation usual{.bytes = 256,
                        .function = Function::kAllGather,
                        .data_type = DataType::kFloat32,
                        .timing = Timing::kStarted};
  std::vector<Operation> others(3, usual);
  others[0].bytes = 2048;
  others[1].data_type = DataType::kInt32;
  others[2].function = Function::kBroadcast;
  for (const Operation& other : others) {
    HangJob job = Running();
    job.Issue({0, 2, 3}, usual);
    job.Issue({1}, other);
    job.Pass(10);
    EXPECT_EQ(LiveVerdict(job), "mismatch: rank 1; ranks 0, 2, 3");
  }
}

TEST(HangWatch, TwoRanksThatDeadlockAreBothNamed) {
  HangJob job = Running(2);
  job.Issue({0}, Call(Function::kRecv, Timing::kStarted, 1));
  job.Issue({1}, Call(Function::kRecv, Timing::kStarted, 0));
  job.Pass(10);
  ASSERT_EQ(Verdict(job), "mismatch: ranks 0, 1; ");
  EXPECT_EQ(Find(job).front().confidence, Confidence::kMedium);
}

TEST(HangWatch, ReportsAnotherFunctionInAJobThatRanOn) {
  for (const bool one_series : {false, true}) {
    HangJob job(3);
    for (HangJob::Rank& rank : job.ranks) {
      rank.open.communicators[0].sequence_spans_functions = one_series;
    }
    job.Steps(20, 0.05, job.all);
    job.Issue({0, 1}, Call(Function::kAllReduce, Timing::kTrusted));
    job.Issue({2}, Call(Function::kReduceScatter, Timing::kTrusted));
    if (one_series) {
      job.ranks[2].open.operations.back().sequence = 20;
      ++job.ranks[2].counts.at({0, Function::kAllReduce, -1});
    }
    job.Steps(20, 0.05, job.all);
    job.Exit(job.all);
    EXPECT_EQ(Verdict(job), "mismatch: rank 2; ranks 0, 1") << one_series;
  }
}

TEST(HangWatch, AStuckTransferNamesItsRanksUnlessThatIsAllOfThem) {
  HangJob whole = Running();
  whole.Enter(whole.all);
  whole.Pass(10);
  EXPECT_EQ(Verdict(whole), "stalled: ; ranks 0-3");

  HangJob job = Running();
  const int pair = job.AddCommunicator({0, 1});
  job.Steps(5, 0.05, {0, 1}, pair);
  job.Enter({0, 1}, pair);
  job.Enter({2, 3});
  job.Pass(10);
  EXPECT_EQ(Verdict(job), "stalled: ranks 0, 1; ranks 2, 3");
}

TEST(HangWatch, NamesAGpuThatNeverArrivesThoughItsHostRanAhead) {
  HangJob job = Running();
  job.Enter({0, 1, 3});
  job.Issue({2, 2, 2}, Call(Function::kAllReduce, Timing::kEnqueued));
  job.Pass(10);
  EXPECT_EQ(Verdict(job), "absent: rank 2; ranks 0, 1, 3");
}

TEST(HangWatch, AnUnseenRankLowersTheConfidence) {
  HangJob job = Running();
  job.Enter({0, 1});
  job.Pass(10);
  job.ranks[3].blocks.clear();
  ASSERT_EQ(Verdict(job), "absent: rank 2; ranks 0, 1");
  EXPECT_EQ(Find(job).front().confidence, Confidence::kMedium);
  EXPECT_EQ(Find(job).front().evidence.back(), "There is no record of rank 3.");

  job.ranks[2].blocks.clear();
  ASSERT_EQ(Verdict(job), "absent: ; ranks 0, 1");
  EXPECT_EQ(Find(job).front().confidence, Confidence::kLow);
}

TEST(HangWatch, ARecordingThatStoppedLongAgoIsNoDeadRank) {
  HangJob job = Running();
  job.ranks[0].is_gone = true;
  job.Steps(1000, 0.05, job.all);
  job.Enter({0, 1, 3});
  job.Pass(10);
  EXPECT_EQ(Verdict(job), "absent: rank 2; ranks 1, 3");
}

TEST(HangWatch, IsStillReportedAfterAnAbort) {
  for (const HangJob::Ranks& cut_short : {HangJob::Ranks{}, {3}, {0, 1, 3}}) {
    HangJob job = Running();
    job.Enter({0, 1, 3});
    job.Pass(2);
    job.Finish(cut_short);
    job.End(job.all);
    EXPECT_EQ(Verdict(job), "absent: rank 2; ranks 0, 1, 3");
    for (HangJob::Rank& rank : job.ranks) rank.life.unfinished.clear();
    job.Steps(50, 0.05, job.all, job.AddCommunicator(job.all));
    EXPECT_EQ(Verdict(job), "absent: rank 2; ranks 0, 1, 3");
    EXPECT_EQ(LiveVerdict(job), "");
  }
}

TEST(HangWatch, ALostLastRecordIsNoHangInAJobThatEndedInGoodOrder) {
  enum class Loss : uint8_t { kNone, kSilent, kCountedLongAgo, kCountedNow };
  const auto verdict = [](Loss loss) {
    HangJob job = Running();
    HangJob::Rank& rank = job.ranks[2];
    job.Steps(1, 0.05, job.all);
    if (loss != Loss::kNone) rank.open.operations.pop_back();
    if (loss == Loss::kCountedLongAgo || loss == Loss::kCountedNow) ++rank.life.operations_lost;
    job.Steps(100, 0.05, job.all);
    job.Enter({0, 1, 3});
    job.Pass(3);
    job.Finish({0, 1, 3});
    if (loss == Loss::kCountedNow) ++rank.life.operations_lost;
    job.End(job.all);
    job.Exit(job.all);
    return Verdict(job);
  };
  EXPECT_EQ(verdict(Loss::kSilent), "");
  EXPECT_EQ(verdict(Loss::kCountedNow), "");
  EXPECT_EQ(verdict(Loss::kNone), "absent: rank 2; ranks 0, 1, 3");
  EXPECT_EQ(verdict(Loss::kCountedLongAgo), "absent: rank 2; ranks 0, 1, 3");
}

TEST(HangWatch, ExitingFromInsideAnOperationThatCannotFinishIsAHang) {
  HangJob job = Running();
  job.Enter({0, 1, 3});
  job.Exit(job.all);
  ASSERT_EQ(Verdict(job), "absent: rank 2; ranks 0, 1, 3");
  EXPECT_EQ(Find(job).front().confidence, Confidence::kMedium);
}

TEST(HangWatch, AResolvedHangIsForgottenAndDoesNotDelayTheNext) {
  HangJob job = Running();
  job.Enter({0, 1, 3});
  job.Pass(30);
  job.Enter({2});
  job.Finish(job.all);
  job.Steps(40, 0.05, job.all);
  EXPECT_EQ(Verdict(job), "");
  job.Enter({0, 2, 3});
  job.Pass(10);
  EXPECT_EQ(LiveVerdict(job), "absent: rank 1; ranks 0, 2, 3");
}

TEST(HangWatch, AJobKilledMidStepIsNoHang) {
  HangJob job = Running();
  job.ranks[2].is_gone = true;
  job.Steps(16, 0.05, job.all);
  job.Enter({0, 1, 3});
  job.Pass(0.2);
  EXPECT_EQ(Verdict(job), "");
}

TEST(HangWatch, ARankThatLeftInGoodOrderIsNoHang) {
  HangJob job = Running();
  job.Enter({0, 1, 2});
  job.End(job.all);
  job.Exit({3});
  job.Steps(400, 0.05, {0, 1, 2}, job.AddCommunicator({0, 1, 2}));
  job.Pass(30);
  EXPECT_EQ(Verdict(job), "");
}

TEST(HangWatch, WaitingForRanksThatStillCommunicateIsNoHang) {
  HangJob job = Running();
  job.Enter({0, 1});
  job.Steps(600, 0.05, {2, 3}, job.AddCommunicator({2, 3}));
  EXPECT_EQ(Verdict(job), "");
  EXPECT_EQ(LiveVerdict(job), "");
}

TEST(HangWatch, WarmUpGetsAMinute) {
  HangJob job(4);
  job.Enter({0, 1, 3});
  job.Pass(45);
  EXPECT_EQ(Verdict(job), "");
  job.Pass(20);
  EXPECT_EQ(LiveVerdict(job), "absent: rank 2; ranks 0, 1, 3");

  HangJob connecting = Running();
  connecting.Enter({0}, connecting.AddCommunicator({0, 1}));
  connecting.Pass(45);
  EXPECT_EQ(Verdict(connecting), "");
}

TEST(HangWatch, PatienceScalesWithTheJobsOwnPauses) {
  HangJob job(4);
  job.Steps(10, 20, job.all);
  job.Enter({0, 1, 3});
  job.Pass(55);
  EXPECT_EQ(Verdict(job), "");
  job.Pass(10);
  EXPECT_EQ(LiveVerdict(job), "absent: rank 2; ranks 0, 1, 3");
}

TEST(HangWatch, OperationsWithoutStampsAreNoHang) {
  HangJob job = Running();
  job.Enter({1});  // its end never comes
  job.Steps(1, 0, {0, 2, 3});
  job.Issue(job.all, Call(Function::kAllGather, Timing::kEnqueued));
  job.Issue({0}, Call(Function::kSend, Timing::kEnqueued, 0));
  job.Pass(100);
  EXPECT_EQ(Verdict(job), "");
}

TEST(HangWatch, UsesIssueCountsWithoutKernelEvents) {
  HangJob job(4);
  for (HangJob::Rank& rank : job.ranks) rank.process.kernel_events = false;
  const int left = job.AddCommunicator({0, 1});
  const int right = job.AddCommunicator({1, 2});
  const int outer = job.AddCommunicator({2, 3});
  const auto step = [&](const HangJob::Ranks& ranks, int communicator) {
    job.Steps(1, 0.01, ranks, communicator, Timing::kUntimed);
  };
  for (int i = 0; i < 50; ++i) {
    step({0, 1}, left);
    step({1, 2}, right);
    step({2, 3}, outer);
  }
  job.Pass(20);
  EXPECT_EQ(Verdict(job), "");
  // Rank 2 is behind rank 3 only because its last call is queued behind rank 1's wait for rank 0.
  step({1}, left);
  step({1, 2}, right);
  step({3}, outer);
  job.Pass(10);
  EXPECT_EQ(LiveVerdict(job), "absent: rank 0; ranks 1-3");
}

TEST(HangWatch, NeedsNeitherAgreeingClocksNorGlobalRanks) {
  HangJob job(4);
  job.ranks[2].clock_ahead_ns = -3600 * kSecondNs;
  for (HangJob::Rank& rank : job.ranks) rank.process.global_rank.reset();
  job.Steps(200, 0.05, job.all);
  job.Enter({0, 1, 3});
  job.Pass(10);
  EXPECT_EQ(LiveVerdict(job), "absent: rank 2; ranks 0, 1, 3");
}

TEST(HangWatch, IsRightOnModelledJobsOfEveryLayout) {
  using sim::FaultKind;
  for (int layout = 0; layout < sim::kLayoutCount; ++layout) {
    for (const FaultKind fault :
         {FaultKind::kNone, FaultKind::kHangAbsent, FaultKind::kHangDead, FaultKind::kHangBusy,
          FaultKind::kHangMismatch, FaultKind::kHangStalled}) {
      const sim::JobFamily family{static_cast<sim::Layout>(layout), fault, sim::IsHang(fault)};
      for (uint64_t seed = 1; seed <= 3 && sim::Applies(family); ++seed) {
        const sim::JobSpec spec = sim::DrawJob(family, seed);
        const sim::SimulatedJob job = sim::Simulate(spec);
        HangWatch watch;
        for (const auto& source : job.sources) {
          const size_t process = watch.AddProcess(source->process());
          for (Block block; source->Next(block, 4096);) watch.Add(process, block);
        }
        EXPECT_EQ(sim::Judge(job.truth, watch.Findings(std::nullopt)).mistakes,
                  std::vector<std::string>{})
            << sim::Describe(spec);
      }
    }
  }
}

}  // namespace
}  // namespace laggard
