#include "sim/job_model.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <stdexcept>
#include <tuple>

#include "sim/job_draw.h"
#include "sim/job_run.h"
#include "sim/recorder.h"

namespace laggard::sim {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

// All of one rank's blocks as one.
std::vector<Block> Histories(const JobSpec& spec) {
  std::vector<Block> histories;
  for (const auto& source : SourcesOf(spec)) {
    Block& history = histories.emplace_back();
    for (Block block; source->Next(block, 1000);) {
      history.operations.insert(history.operations.end(), block.operations.begin(),
                                block.operations.end());
      history.life = block.life;
    }
  }
  return histories;
}

class EveryLayout : public testing::TestWithParam<int> {
 protected:
  Layout layout() const { return static_cast<Layout>(GetParam()); }
  JobSpec Spec(Fault fault = {}) const {
    return {.layout = layout(), .ranks = 16, .steps = 10, .fault = fault, .micro_batches = 2};
  }
};

INSTANTIATE_TEST_SUITE_P(JobModel, EveryLayout, testing::Range(0, kLayoutCount),
                         [](const auto& layout) {
                           return std::string(Name(static_cast<Layout>(layout.param)));
                         });

// Checks that each operation has all of its partners, and ends only after they have started.
void ExpectCausal(const JobSpec& spec) {
  struct Meeting {
    int missing = 0;
    uint64_t bytes = 0;
    double last_start_ns = 0;
    double first_end_ns = kNever;
  };
  std::map<std::tuple<uint64_t, Function, int, int, uint64_t>, Meeting> meetings;
  for (JobRun run(spec); run.Step();) {
    for (int rank = 0; rank < spec.ranks; ++rank) {
      const std::vector<Communicator> communicators = run.CommunicatorsOf(rank);
      for (const auto& [operation, enqueue_ns, start_ns, end_ns] : run.operations(rank)) {
        const Communicator& communicator = communicators.at(operation.communicator);
        auto key = std::tuple(communicator.id, operation.function, 0, 0, operation.sequence);
        if (IsPointToPoint(operation.function)) {
          const bool sends = operation.function == Function::kSend;
          key = {communicator.id, Function::kSend, sends ? communicator.rank : operation.peer,
                 sends ? operation.peer : communicator.rank, operation.sequence};
        }
        const int size = IsPointToPoint(operation.function) ? 2 : communicator.size;
        Meeting& meeting = meetings.try_emplace(key, Meeting{size, operation.bytes}).first->second;
        --meeting.missing;
        meeting.last_start_ns = std::max(meeting.last_start_ns, start_ns);
        meeting.first_end_ns = std::min(meeting.first_end_ns, end_ns);
        ASSERT_EQ(operation.bytes, meeting.bytes);
        ASSERT_LT(enqueue_ns, start_ns);
      }
    }
  }
  ASSERT_FALSE(meetings.empty());
  for (const auto& [key, meeting] : meetings) {
    ASSERT_EQ(meeting.missing, 0);
    if (std::get<Function>(key) != Function::kBroadcast) {
      ASSERT_LT(meeting.last_start_ns, meeting.first_end_ns);
    }
  }
}

TEST_P(EveryLayout, OperationsMatchAndWaitForTheirPartners) {
  for (uint64_t seed = 0; seed < 6; ++seed) {
    JobSpec spec = DrawJob({layout(), FaultKind::kSlowGpu}, seed);
    spec.steps = 3;
    spec.evaluate_every = 2;
    SCOPED_TRACE(Describe(spec));
    ExpectCausal(spec);
  }
}

TEST_P(EveryLayout, ASlowGpuCostsLessThanItsFactor) {
  const Truth truth = TruthOf(Spec({FaultKind::kSlowGpu, 13, 1.5}));
  EXPECT_THAT(truth.ranks, ElementsAre(13));
  EXPECT_GT(truth.speedup_if_fixed, 1.15);
  EXPECT_LT(truth.speedup_if_fixed, 1.52);
  EXPECT_EQ(TruthOf(Spec({FaultKind::kSlowGpu, 13, 1})).speedup_if_fixed, 1);
}

TEST_P(EveryLayout, AHangLeavesUnfinishedOperationsOnAllButItsOrigin) {
  const std::vector<Block> histories = Histories(Spec({FaultKind::kHangDead, 5, 1, 0.5}));
  for (size_t rank = 0; rank < histories.size(); ++rank) {
    const SignOfLife& life = *histories[rank].life;
    EXPECT_FALSE(life.exited);
    EXPECT_EQ(life.unfinished.empty(), rank == 5);
    EXPECT_EQ(life.operations_issued, histories[rank].operations.size() + life.unfinished.size());
  }
  EXPECT_GT(histories[4].life->host_ns, histories[5].life->host_ns + 60'000'000'000);
}

TEST(JobModel, APipelineHasTheBubbleOfOneForwardOneBackward) {
  JobRun run({.layout = Layout::kPipeline,
              .stages = 4,
              .layers = 1,
              .micro_batches = 8,
              .layer_ms = 100,
              .checkpoint = false});
  run.Step();
  const double begin_ns = run.step_end_ns(0);
  run.Step();
  const double ideal_ns = (8 + 4 - 1) * 3 * 100e6;
  EXPECT_NEAR((run.step_end_ns(0) - begin_ns) / ideal_ns, 1.02, 0.025);
}

TEST(JobModel, APipelineMayHaveFewerMicroBatchesThanStages) {
  ExpectCausal({.layout = Layout::kPipeline, .stages = 8, .steps = 2, .micro_batches = 3});
}

TEST(JobModel, OverlapHidesSlowTransfersUntilTheyOutlastTheWork) {
  JobSpec spec{.ranks = 16, .fault = {FaultKind::kBandwidthDrop, 0, 2, 0.5}, .layers = 12};
  EXPECT_LT(TruthOf(spec).speedup_if_fixed, 1.03);
  spec.layer_bytes *= 3;
  EXPECT_GT(TruthOf(spec).speedup_if_fixed, 1.5);
}

TEST(JobModel, TheSeedDecidesEverything) {
  EXPECT_TRUE(Histories({.seed = 7}) == Histories({.seed = 7}));
  EXPECT_FALSE(Histories({.seed = 7}) == Histories({.seed = 8}));
}

TEST(JobModel, FlaggedLossesAreCountedAndSilentOnesAreNot) {
  const size_t issued = Histories({})[0].operations.size();
  for (const bool flagged : {true, false}) {
    const Block history = Histories({.capture = {.lost_share = 0.2, .losses_flagged = flagged}})[0];
    ASSERT_LT(history.operations.size(), issued);
    EXPECT_EQ(history.life->operations_lost, flagged ? issued - history.operations.size() : 0);
    EXPECT_EQ(std::ranges::any_of(history.operations, &Operation::follows_gap), flagged);
  }
}

TEST(JobModel, TheGuiltyRankIsNeverMissing) {
  EXPECT_THAT(RecordedRanks({.fault = {FaultKind::kSlowGpu, 3}, .capture = {.missing_ranks = 7}}),
              ElementsAre(3));
}

TEST(JobModel, RefusesRanksThatDoNotFillTheLayout) {
  EXPECT_THROW(Simulate({.layout = Layout::kThreeD, .ranks = 6}), std::invalid_argument);
  EXPECT_THROW(Simulate({.fault = {FaultKind::kSlowGpu, 8}}), std::invalid_argument);
}

TEST(Judge, AcceptsOnlyTheWholeFaultAndNothingElse) {
  const Truth truth{.kind = FindingKind::kStraggler, .ranks = {1, 2, 3}, .speedup_if_fixed = 1.25};
  const auto blame = [](const std::vector<int>& ranks) {
    Finding finding{.speedup_if_fixed = 1.5};
    for (const int rank : ranks) finding.ranks.push_back({.rank = rank});
    return finding;
  };
  const Score right = Judge(truth, {blame({1, 2, 3})});
  EXPECT_TRUE(right.found);
  EXPECT_THAT(right.mistakes, IsEmpty());
  EXPECT_NEAR(right.speedup_error.value_or(0), 0.2, 1e-9);
  EXPECT_THAT(Judge(truth, {blame({1, 2})}).mistakes, ElementsAre("named only 1, 2"));
  EXPECT_THAT(Judge(truth, {blame({1, 2}), blame({3})}).mistakes,
              ElementsAre("one fault in several findings"));
  EXPECT_THAT(Judge(truth, {blame({1, 2, 3, 4})}).mistakes,
              ElementsAre("blamed 1-4", "missed the straggler"));
  EXPECT_EQ(Judge({}, {blame({1})}).wrong_findings, 1);
}

TEST(Judge, ChecksTheHostAndTheDropOfASlowLink) {
  const Truth truth{.kind = FindingKind::kSlowCollective,
                    .slow_host = "a",
                    .slow_host_can_be_told = true,
                    .bandwidth_drop = 0.5};
  const auto found = [&](double drop, const std::vector<std::string>& hosts) {
    const SlowOperation slow{.bandwidth_drop = drop, .suspect_hosts = hosts};
    return Judge(truth, {{.kind = FindingKind::kSlowCollective, .slow_operation = slow}}).found;
  };
  EXPECT_TRUE(found(0.55, {"a", "b"}));
  EXPECT_FALSE(found(0.6, {"a"}));
  EXPECT_FALSE(found(0.5, {"b"}));
  EXPECT_FALSE(found(0.5, {"a", "b", "c"}));
  EXPECT_FALSE(found(0.5, {}));
}

}  // namespace
}  // namespace laggard::sim
