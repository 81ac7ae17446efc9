// Bursts of profiling in modelled jobs.

#include "diagnosis/disturbance.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "diagnosis/analyze.h"
#include "sim/job_model.h"

namespace laggard {
namespace {

using sim::JobSpec;
using sim::Layout;
using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::SizeIs;
using enum sim::FaultKind;

class Profiles : public ProfileSource {
 public:
  Profiles(Process process, std::vector<Profile> profiles)
      : process_(std::move(process)), profiles_(std::move(profiles)) {}

  const Process& process() const override { return process_; }
  void Rewind() override { next_ = 0; }
  bool Next(Profile& profile) override {
    if (next_ < profiles_.size()) profile = profiles_[next_];
    return next_++ < profiles_.size();
  }

 private:
  Process process_;
  std::vector<Profile> profiles_;
  size_t next_ = 0;
};

// With a burst on `rank`, between two shares of its operations.
JobReport Report(const JobSpec& spec, int rank, double from, double until, bool disturbing,
                 const EngineOptions& options = {}) {
  std::vector<int64_t> enqueues_ns;
  const auto sources = sim::SourcesOf(spec);
  for (Block block; sources[rank]->Next(block, 4096);) {
    for (const Operation& operation : block.operations) enqueues_ns.push_back(operation.enqueue_ns);
  }
  const auto at = [&](double share) { return enqueues_ns[share * (enqueues_ns.size() - 1)]; };
  AnalysisInput input{.sources = sim::SourcesOf(spec)};
  input.profiles.push_back(std::make_unique<Profiles>(
      sources[rank]->process(),
      std::vector<Profile>{{ProfileKind::kCpuBurst, at(from), at(until), disturbing}}));
  return Analyze(input, options).at(0);
}

class Bursts : public testing::TestWithParam<Layout> {
 protected:
  static JobSpec Job(sim::Fault fault) {
    const bool pipelined = sim::HasPipeline(GetParam());
    return {.layout = GetParam(),
            .ranks = 16,
            .steps = 60,
            .fault = fault,
            .layers = 2,
            .micro_batches = pipelined ? 4 : 1,
            .checkpoint = false};
  }
};

TEST_P(Bursts, OneThatSlowsAHealthyRankMakesNoFinding) {
  const JobSpec spec = Job({kLateCpu, 13, 2, 0.4, 0.7});
  const JobReport blind = Report(spec, 13, 0.39, 0.7, false);
  ASSERT_THAT(blind.findings, Not(IsEmpty()));
  const JobReport report = Report(spec, 13, 0.39, 0.7, true);
  EXPECT_THAT(report.findings, IsEmpty());
  EXPECT_THAT(report.blind_spots, Contains(HasSubstr("burst of profiling")));
  EXPECT_EQ(report.collectives_matched, blind.collectives_matched);
  const JobReport healthy = Analyze(sim::SourcesOf(Job({}))).at(0);
  EXPECT_NEAR(*report.slowdown, *healthy.slowdown, 0.01);
  EXPECT_NEAR(report.steps->p50_s / healthy.steps->p50_s, 1, 0.03);
  EXPECT_LT(report.steps->p99_s / healthy.steps->p99_s, 2);
}

TEST_P(Bursts, OneLeavesAStragglerAndItsCostAsTheyWere) {
  const JobSpec spec = Job({kSlowGpu, 13, 1.5, 0.2});
  const Finding whole = Report(spec, 12, 0, 0, false).findings.at(0);
  for (const double from : {0.31, 0.52, 0.63}) {
    const JobReport report = Report(spec, 12, from, from + 0.25, true);
    ASSERT_THAT(report.findings, SizeIs(1)) << from;
    const Finding& finding = report.findings[0];
    EXPECT_EQ(finding.ranks, whole.ranks);
    EXPECT_EQ(finding.confidence, whole.confidence);
    EXPECT_EQ(finding.start_ns, whole.start_ns);
    EXPECT_NEAR(*finding.end_ns - *whole.end_ns, 0, 1e6);
    EXPECT_NEAR(*finding.speedup_if_fixed, *whole.speedup_if_fixed, 0.02);
    EXPECT_NEAR(*finding.peer_wait_share, *whole.peer_wait_share, 0.01);
  }
}

TEST_P(Bursts, OneLeavesTheCostOfASlowCollectiveAsItWas) {
  const JobSpec spec = Job({kBandwidthDrop, 0, 4, 0.4});
  const Finding whole = Report(spec, 12, 0, 0, false).findings.at(0);
  const Finding finding = Report(spec, 12, 0.6, 0.8, true).findings.at(0);
  EXPECT_NEAR(*finding.speedup_if_fixed / *whole.speedup_if_fixed, 1, 0.02);
}

TEST_P(Bursts, OneMayCoverWholeWindowsOrTheWholeJob) {
  const JobSpec spec = Job({kLateCpu, 13, 2, 0.1, 0.9});
  EXPECT_THAT(Report(spec, 13, 0.09, 0.9, true, {.window_operations = 64}).findings, IsEmpty());
  const JobReport report = Report(spec, 13, 0, 1, true);
  EXPECT_THAT(report.findings, IsEmpty());
  EXPECT_THAT(report.no_verdict, HasSubstr("burst"));
}

INSTANTIATE_TEST_SUITE_P(Layouts, Bursts,
                         testing::Values(Layout::kDdp, Layout::kFsdp, Layout::kThreeD));

}  // namespace
}  // namespace laggard
