// What the engine says about modelled jobs whose faults are known.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "base/time.h"
#include "diagnosis/analyze.h"
#include "sim/job_model.h"
#include "sim/recorder.h"

namespace laggard {
namespace {

using sim::Fault;
using sim::JobSpec;
using sim::Layout;
using sim::Stamps;
using ::testing::Contains;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using enum sim::FaultKind;

// In the model a layer's backward pass is twice its forward pass, and its update a tenth.
constexpr double kPassesPerLayer = 3.1;

JobSpec Job(Layout layout, Fault fault = {}, int ranks = 16) {
  return {.layout = layout,
          .ranks = ranks,
          .fault = fault,
          .layers = sim::HasPipeline(layout) ? 2 : 4,
          .micro_batches = sim::HasPipeline(layout) ? 4 : 1};
}

JobReport Report(const JobSpec& spec, const EngineOptions& options = {}) {
  return Analyze(sim::SourcesOf(spec), options).at(0);
}

std::vector<std::string> Summaries(const JobReport& report) {
  std::vector<std::string> summaries;
  summaries.reserve(report.findings.size());
  for (const Finding& finding : report.findings) summaries.push_back(finding.summary);
  return summaries;
}

// The job's one finding, which must be true and whole.
Finding RightFinding(const JobSpec& spec) {
  const JobReport report = Report(spec);
  EXPECT_THAT(sim::Judge(sim::TruthOf(spec), report.findings).mistakes, IsEmpty())
      << sim::Describe(spec);
  EXPECT_THAT(Summaries(report), testing::SizeIs(1)) << sim::Describe(spec);
  return report.findings.at(0);
}

std::vector<int> Numbers(const std::vector<RankIdentity>& ranks) {
  std::vector<int> numbers(ranks.size());
  std::ranges::transform(ranks, numbers.begin(), sim::RankOf);
  return numbers;
}

double SpeedupOverTruth(const Finding& finding, const JobSpec& spec) {
  return finding.speedup_if_fixed.value_or(0) / sim::TruthOf(spec).speedup_if_fixed;
}

// From the start of `spec`'s fault to `time_ns`, in the job's usual steps. Hosts' clocks differ by
// up to 0.4 s, so this is exact only for a job on one host.
double StepsAfterOnset(std::optional<int64_t> time_ns, const JobSpec& spec) {
  return ToSeconds(time_ns.value_or(0) - sim::TruthOf(spec).onset_ns.value_or(0)) /
         Report(spec).steps.value_or(StepTimes{}).p50_s;
}

class EveryLayout : public testing::TestWithParam<int> {
 protected:
  static JobSpec With(Fault fault, int ranks = 16) {
    return Job(static_cast<Layout>(GetParam()), fault, ranks);
  }
};

INSTANTIATE_TEST_SUITE_P(Verdicts, EveryLayout, testing::Range(0, sim::kLayoutCount),
                         [](const testing::TestParamInfo<int>& layout) {
                           return std::string(Name(static_cast<Layout>(layout.param)));
                         });

TEST_P(EveryLayout, AHealthyJobHasNoFindingHoweverItIsRecorded) {
  for (const sim::Capture& capture : {sim::Capture{},
                                      {.stamps = Stamps::kLagging},
                                      {.stamps = Stamps::kDurationsOnly},
                                      {.stamps = Stamps::kNone},
                                      {.lost_share = 0.02},
                                      {.lost_share = 0.02, .losses_flagged = false},
                                      {.missing_ranks = 2}}) {
    JobSpec spec = With({});
    spec.capture = capture;
    const JobReport report = Report(spec);
    EXPECT_THAT(Summaries(report), IsEmpty()) << sim::Describe(spec);
    EXPECT_EQ(report.no_verdict, "") << sim::Describe(spec);
  }
}

TEST_P(EveryLayout, ASlowGpuIsNamedAloneAndPriced) {
  const JobSpec spec = With({kSlowGpu, 11, 1.5});
  const Finding finding = RightFinding(spec);
  EXPECT_THAT(Numbers(finding.ranks), ElementsAre(11));
  EXPECT_THAT(Numbers(finding.victims), testing::AllOf(Contains(10), Not(Contains(11))));
  EXPECT_EQ(finding.pattern, Pattern::kSteady);
  EXPECT_EQ(finding.confidence, Confidence::kHigh);
  EXPECT_FALSE(finding.cost_is_bound);
  EXPECT_NEAR(SpeedupOverTruth(finding, spec), 1, 0.03);
}

TEST_P(EveryLayout, TwoSlowGpusAreBothNamed) {
  const JobSpec spec = With({.kind = kTwoSlowGpus, .rank = 3, .second_rank = 12});
  EXPECT_THAT(sim::Judge(sim::TruthOf(spec), Report(spec).findings).mistakes, IsEmpty());
}

TEST_P(EveryLayout, ASlowHostIsOneFinding) {
  const Finding finding = RightFinding(With({kSlowHost, 8, 1.4}, 32));
  EXPECT_THAT(Numbers(finding.ranks), ElementsAre(8, 9, 10, 11, 12, 13, 14, 15));
  EXPECT_THAT(finding.summary, HasSubstr("node01"));
}

TEST_P(EveryLayout, AStragglerFromMidwayHasItsStartAndItsPrice) {
  const JobSpec spec = With({kSlowGpu, 5, 1.5, 0.5}, 8);
  const Finding finding = RightFinding(spec);
  EXPECT_NEAR(StepsAfterOnset(finding.start_ns, spec), 0, 1.5);
  EXPECT_NEAR(SpeedupOverTruth(finding, spec), 1, 0.03);
}

TEST_P(EveryLayout, RepeatedPausesAreToldFromSteadyLateness) {
  EXPECT_EQ(RightFinding(With({kPauses, 6, 2})).pattern, Pattern::kPauses);
}

TEST_P(EveryLayout, ALateCpuIsToldFromASlowGpu) {
  const Finding cpu = RightFinding(With({kLateCpu, 2, 1.5}));
  EXPECT_EQ(cpu.late_side, LateSide::kCpu);
  EXPECT_EQ(cpu.cause, Cause::kHostStall);
  EXPECT_THAT(cpu.advice, Each(Not(HasSubstr("nvidia-smi"))));
  const Finding gpu = RightFinding(With({kSlowGpu, 2, 1.5}));
  EXPECT_EQ(gpu.late_side, LateSide::kGpu);
  EXPECT_THAT(gpu.advice, Contains(HasSubstr("nvidia-smi")));
}

TEST_P(EveryLayout, ALateRankThatChangesIsNoGpusFault) {
  for (const sim::FaultKind kind : {kUnevenBatches, kGarbageCollection}) {
    const Finding finding = RightFinding(With({kind, 0, 2}));
    EXPECT_EQ(finding.pattern, Pattern::kRotating);
    EXPECT_THAT(finding.advice, Contains(HasSubstr("Do not drain")));
  }
}

TEST_P(EveryLayout, PoorRecordsLowerTheConfidenceAndDoNotMoveTheBlame) {
  for (const sim::Capture& capture : {sim::Capture{.missing_ranks = 2},
                                      {.lost_share = 0.05},
                                      {.lost_share = 0.05, .losses_flagged = false}}) {
    JobSpec spec = With({kSlowGpu, 11, 1.5});
    spec.capture = capture;
    EXPECT_NE(RightFinding(spec).confidence, Confidence::kHigh) << sim::Describe(spec);
  }
}

TEST_P(EveryLayout, LaggingStampsStillGiveThePrice) {
  JobSpec spec = With({kSlowGpu, 11, 1.5});
  spec.capture.stamps = Stamps::kLagging;
  EXPECT_NEAR(SpeedupOverTruth(RightFinding(spec), spec), 1, 0.03);
}

TEST_P(EveryLayout, StepsAreFoundWithNoLossAllReduce) {
  JobSpec spec = With({});
  const double marked_s = Report(spec).steps.value_or(StepTimes{}).p50_s;
  spec.world_all_reduce = false;
  const StepTimes steps = Report(spec).steps.value_or(StepTimes{});
  EXPECT_NEAR(steps.count, spec.steps - 1, 1);
  EXPECT_NEAR(steps.p50_s / marked_s, 1, 0.02);
  spec.fault = {kSlowGpu, 11, 1.5};
  EXPECT_NEAR(SpeedupOverTruth(RightFinding(spec), spec), 1, 0.03);
}

TEST_P(EveryLayout, ABandwidthDropIsMeasuredAndBlamesNoRank) {
  const Finding finding = RightFinding(With({kBandwidthDrop, 0, 2.5, 0.5}));
  EXPECT_EQ(finding.pattern, Pattern::kDrop);
  EXPECT_THAT(finding.ranks, IsEmpty());
  EXPECT_NEAR(finding.slow_operation.value_or(SlowOperation{}).time_ratio, 2.5, 0.15);
}

TEST(Stragglers, OneOfAPairIsNamed) {
  for (const int rank : {0, 1}) {
    const Finding finding = RightFinding(Job(Layout::kDdp, {kSlowGpu, rank, 1.4}, 2));
    EXPECT_THAT(Numbers(finding.victims), ElementsAre(1 - rank));
  }
}

TEST(Stragglers, OneBlockingAllReduceAStepIsEnough) {
  for (const sim::FaultKind kind : {kSlowGpu, kLateCpu}) {
    const JobSpec spec{.fault = {kind, 3, 1.3}, .layers = 1, .world_all_reduce = false};
    ASSERT_EQ(Report(spec).collectives_matched, spec.steps);
    const Finding finding = RightFinding(spec);
    EXPECT_EQ(finding.pattern, Pattern::kSteady);
    EXPECT_NEAR(SpeedupOverTruth(finding, spec), 1, 0.03);
  }
}

TEST(Stragglers, OneThatRecoversHasAnEnd) {
  JobSpec spec = Job(Layout::kFsdp, {kSlowGpu, 5, 1.5, 0.25, 0.5}, 8);
  spec.steps = 80;
  spec.checkpoint = false;
  const Finding finding = RightFinding(spec);
  EXPECT_NEAR(StepsAfterOnset(finding.end_ns, spec) / sim::TruthOf(spec).speedup_if_fixed, 20, 1.5);
}

TEST(Stragglers, TheLeastCostIsConfigurable) {
  const JobSpec spec = Job(Layout::kFsdp, {kSlowGpu, 5, 1.12}, 8);
  RightFinding(spec);
  EXPECT_THAT(Summaries(Report(spec, {.min_cost_share = 0.2})), IsEmpty());
}

TEST(Imbalance, AHeavyStageIsNoStraggler) {
  for (const Layout layout : {Layout::kPipeline, Layout::kThreeD}) {
    JobSpec spec = Job(layout, {kHeavyStage, 8, 1.5});
    spec.stages = 4;
    const Finding finding = RightFinding(spec);
    EXPECT_THAT(Numbers(finding.ranks), ElementsAre(8, 9, 10, 11));
    EXPECT_THAT(finding.advice, Contains(HasSubstr("Do not drain")));
    EXPECT_NEAR(SpeedupOverTruth(finding, spec), 1, 0.05);
  }
}

JobSpec BandwidthDrop(double factor, double from, double until, int steps) {
  JobSpec spec = Job(Layout::kFsdp, {kBandwidthDrop, 0, factor, from, until}, 8);
  spec.steps = steps;
  spec.checkpoint = false;
  return spec;
}

TEST(Bandwidth, AnEpisodeHasItsStartAndItsEnd) {
  const JobSpec spec = BandwidthDrop(2, 0.3, 0.6, 100);
  const Finding finding = RightFinding(spec);
  EXPECT_NEAR(StepsAfterOnset(finding.start_ns, spec), 0, 2);
  EXPECT_NEAR(StepsAfterOnset(finding.end_ns, spec), 30, 3);
  const SlowOperation slow = finding.slow_operation.value_or(SlowOperation{});
  EXPECT_EQ(slow.inter_node, false);
  EXPECT_GE(slow.worst_bandwidth_drop, slow.bandwidth_drop);
  EXPECT_NEAR(slow.busbw_gbs / slow.normal_busbw_gbs, 0.5, 0.03);
}

TEST(Bandwidth, ALongEpisodeDoesNotBecomeTheNormal) {
  const JobSpec spec = BandwidthDrop(2, 0.03, 1, 1000);
  for (const size_t window_operations : {0, 512}) {
    const JobReport report = Report(spec, {.window_operations = window_operations});
    ASSERT_THAT(Summaries(report), ElementsAre(HasSubstr("less bandwidth than before")));
    EXPECT_NEAR(StepsAfterOnset(report.findings[0].start_ns, spec), 0, 2);
    EXPECT_LT(ToSeconds(report.end_ns.value_or(0) - report.findings[0].end_ns.value_or(0)), 0.5);
  }
}

TEST(Bandwidth, ADipUnderTheThresholdIsNoFindingUntilThatIsLowered) {
  const JobSpec dip = BandwidthDrop(1.25, 0.5, 1, 60);
  EXPECT_THAT(Summaries(Report(dip)), IsEmpty());
  EXPECT_THAT(Summaries(Report(dip, {.min_bandwidth_drop = 0.1})),
              ElementsAre(HasSubstr("less bandwidth")));
  EXPECT_THAT(Summaries(Report(BandwidthDrop(2, 0.5, 1, 60), {.min_bandwidth_drop = 0.6})),
              IsEmpty());
}

TEST(Bandwidth, AStragglerLeavesItAsItWas) {
  const JobReport healthy = Report(Job(Layout::kFsdp, {}, 8));
  const JobReport late = Report(Job(Layout::kFsdp, {kSlowGpu, 1, 3, 0.3}, 8));
  EXPECT_THAT(Summaries(late), ElementsAre(HasSubstr("waits for rank 1 ")));
  ASSERT_EQ(healthy.bandwidths.size(), 3);
  ASSERT_EQ(late.bandwidths.size(), 3);
  for (size_t row = 0; row < late.bandwidths.size(); ++row) {
    EXPECT_NEAR(late.bandwidths[row].busbw_gbs / healthy.bandwidths[row].busbw_gbs, 1, 0.05);
  }
}

TEST(Bandwidth, ALinkThatIsSlowFromTheStartPointsAtItsHost) {
  for (const sim::FaultKind kind : {kSlowNvlink, kSlowNetworkLink}) {
    const Finding finding = RightFinding(Job(Layout::kThreeD, {kind, 16, 3}, 32));
    EXPECT_EQ(finding.pattern, Pattern::kSlowFromStart);
    const SlowOperation slow = finding.slow_operation.value_or(SlowOperation{});
    EXPECT_THAT(slow.suspect_hosts, Contains("node02"));
    EXPECT_EQ(slow.inter_node, kind == kSlowNetworkLink);
  }
}

TEST(PoorRecords, AreListedAsBlindSpots) {
  const JobReport report = Report({.capture = {.lost_share = 0.02, .missing_ranks = 2}});
  EXPECT_THAT(report.blind_spots, Contains(HasSubstr("2 of 8 ranks left no record")));
  EXPECT_THAT(report.blind_spots, Contains(HasSubstr("lost before being recorded")));
  EXPECT_THAT(Report({}).blind_spots, IsEmpty());
}

TEST(PoorRecords, DurationsAloneNameTheRankAndBoundTheCost) {
  for (const Layout layout : {Layout::kDdp, Layout::kFsdp, Layout::kTensor}) {
    JobSpec spec = Job(layout, {kSlowGpu, 5, 1.5}, 8);
    spec.capture.stamps = Stamps::kDurationsOnly;
    const Finding finding = RightFinding(spec);
    EXPECT_TRUE(finding.cost_is_bound);
    EXPECT_GT(SpeedupOverTruth(finding, spec), 0.97) << sim::Describe(spec);
    EXPECT_NE(finding.confidence, Confidence::kHigh);
  }
}

TEST(PoorRecords, WithNoKernelEventsALateCpuIsStillNamed) {
  const JobSpec spec{.fault = {kLateCpu, 6, 1.5}, .capture = {.stamps = Stamps::kNone}};
  EXPECT_EQ(RightFinding(spec).late_side, LateSide::kCpu);
  EXPECT_THAT(Report(spec).blind_spots, Contains(HasSubstr("but not a slow GPU")));
}

TEST(Figures, TheTailOfStepTimesShowsPauses) {
  const JobSpec healthy{.steps = 100, .checkpoint = false};
  const double work_s = healthy.layers * kPassesPerLayer * healthy.layer_ms / 1e3;
  const StepTimes even = Report(healthy).steps.value_or(StepTimes{});
  EXPECT_NEAR(even.p50_s / work_s, 1.03, 0.03);
  EXPECT_NEAR(even.p99_s / even.p50_s, 1.02, 0.03);

  JobSpec pausing = healthy;
  pausing.fault = {kPauses, 1, 2};
  const StepTimes uneven = Report(pausing).steps.value_or(StepTimes{});
  EXPECT_NEAR(uneven.p50_s / even.p50_s, 1, 0.03);
  EXPECT_NEAR(uneven.p99_s / even.p50_s, 2, 0.1);
}

TEST(Figures, EachRanksTimeIsSplitIntoComputeWaitAndTransfer) {
  const JobSpec spec{.steps = 200,
                     .fault = {kSlowGpu, 3, 1.5},
                     .layers = 1,
                     .world_all_reduce = false,
                     .checkpoint = false};
  const double work_s = spec.steps * kPassesPerLayer * spec.layer_ms / 1e3;
  const double transfer_s = spec.steps * 2.0 * spec.layer_bytes *
                            BusBandwidthFactor(Function::kAllReduce, spec.ranks) / 200e9;
  const JobReport report = Report(spec);
  ASSERT_EQ(report.ranks.size(), 8);
  for (const RankReport& rank : report.ranks) {
    const bool slow = rank.identity.rank == 3;
    EXPECT_NEAR(rank.compute_s.value_or(-1) / work_s, slow ? 1.5 : 1, 0.05);
    EXPECT_NEAR(rank.wait_s.value_or(-1) / work_s, slow ? 0 : 0.5, 0.05);
    EXPECT_NEAR(rank.transfer_s.value_or(-1) / transfer_s, 1, 0.05);
    EXPECT_NEAR(rank.overlap_hidden_share.value_or(-1), 0, 0.02);
  }
  EXPECT_NEAR(report.slowest_rank_ratio.value_or(0), 1.5, 0.05);
  EXPECT_NEAR(report.slowdown.value_or(0) / sim::TruthOf(spec).speedup_if_fixed, 1, 0.03);
  const double job_s = ToSeconds(report.end_ns.value_or(0) - report.start_ns.value_or(0));
  EXPECT_NEAR(report.gpu_hours_lost.value_or(0) * 3600 / (spec.ranks * job_s),
              sim::TruthOf(spec).cost_share(), 0.03);
}

TEST(Figures, OverlapHidesAllBucketsButTheLast) {
  const JobReport report = Report({.steps = 100, .layer_bytes = 512 << 20, .checkpoint = false});
  ASSERT_EQ(report.ranks.size(), 8);
  for (const RankReport& rank : report.ranks) {
    EXPECT_NEAR(rank.overlap_hidden_share.value_or(-1), 0.75, 0.1);
  }
}

}  // namespace
}  // namespace laggard
