#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <random>

#include "support/command.h"
#include "support/files.h"
#include "support/pipeline_trace.h"

namespace laggard::test {
namespace {

using nlohmann::json;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::UnorderedElementsAre;
using Pass = PipelineTrace::Pass;

json OnlyJob(const std::filesystem::path& path) {
  const CommandResult result = RunLaggard({"analyze", "--format", "json", path});
  EXPECT_EQ(result.err, "");
  const json jobs = json::parse(result.out).at("jobs");
  EXPECT_EQ(jobs.size(), 1);
  return jobs.at(0);
}

json Analyzed(const PipelineTrace& trace) {
  const TempDir folder;
  folder.Write("trace-toy.csv", trace.Csv());
  folder.Write("meta-toy.yaml", trace.Meta());
  return OnlyJob(folder.path());
}

// Each finding as its pattern and ranks: "stage 6 7".
std::vector<std::string> Verdicts(const json& job) {
  std::vector<std::string> verdicts;
  for (const json& finding : job.at("findings")) {
    verdicts.push_back(finding.at("pattern"));
    for (const json& rank : finding.at("ranks")) verdicts.back() += " " + rank.at("rank").dump();
  }
  return verdicts;
}

bool IsRankOne(const Pass& pass) { return pass.replica == 1 && pass.stage == 0; }

// The same on every stage, as the length of a microbatch's sequences is.
double BatchLength(const Pass& pass) {
  std::seed_seq seed{pass.step, pass.replica, pass.microbatch};
  return 0.5 + static_cast<double>(std::mt19937(seed)() % 1000) / 1000;
}

TEST(WhatIf, FindsNothingInAnEvenJob) {
  const json job = Analyzed({});
  EXPECT_THAT(Verdicts(job), IsEmpty());
  EXPECT_EQ(job["slowdown"], 1);
  EXPECT_EQ(job["steps"]["p50_s"], 15);
  EXPECT_EQ(job["collectives_matched"], 20 * 5);
}

// Four passes of 2 s and 4 s, and one of 1 s and 2 s on the other stage: 27 s in place of 15 s.
TEST(WhatIf, PricesAStragglerForTheStepsInWhichItIsSlow) {
  const json job = Analyzed(
      {.stretch = [](const Pass& pass) { return IsRankOne(pass) && pass.step >= 10 ? 2 : 1; }});
  ASSERT_THAT(Verdicts(job), ElementsAre("steady 1"));
  EXPECT_NEAR(job["findings"][0]["speedup_if_fixed"], 27.0 / 15, 1e-6);
  EXPECT_NEAR(job["findings"][0]["gpu_hours_lost"], 10 * 12 * 8 / 3600.0, 1e-6);
  EXPECT_EQ(job["findings"][0]["victims"].size(), 7);
}

TEST(WhatIf, NamesRepeatedPausesAndSeveralStragglers) {
  const auto pauses = [](const Pass& pass) {
    return IsRankOne(pass) && pass.step % 4 == 0 ? 2 : 1;
  };
  EXPECT_THAT(Verdicts(Analyzed({.stretch = pauses})), ElementsAre("pauses 1"));
  const auto two = [](const Pass& pass) { return pass.replica == pass.stage ? 1.5 : 1; };
  EXPECT_THAT(Verdicts(Analyzed({.stretch = two})), UnorderedElementsAre("steady 0", "steady 5"));
}

TEST(WhatIf, BlamesNoGpuForAHeavyStage) {
  const json job = Analyzed({.stretch = [](const Pass& pass) { return pass.stage == 1 ? 2 : 1; }});
  ASSERT_THAT(Verdicts(job), ElementsAre("stage 4 5 6 7"));
  EXPECT_NEAR(job["slowdown"], 27 / 22.5, 1e-6);
  EXPECT_THAT(job["findings"][0]["advice"].dump(), HasSubstr("not drain"));
}

TEST(WhatIf, CallsUnevenSequencesRotatingAndStillFindsAStragglerAmongThem) {
  const json job = Analyzed({.stretch = BatchLength});
  ASSERT_THAT(Verdicts(job), ElementsAre("rotating"));
  EXPECT_THAT(job["findings"][0]["advice"].dump(), HasSubstr("not drain"));
  const auto both = [](const Pass& pass) { return BatchLength(pass) * (IsRankOne(pass) ? 2 : 1); };
  EXPECT_THAT(Verdicts(Analyzed({.stretch = both})), UnorderedElementsAre("steady 1", "rotating"));
}

TEST(WhatIf, GivesNoVerdictOnTwoSteps) {
  const json job = Analyzed({.steps = 2, .stretch = BatchLength});
  EXPECT_THAT(Verdicts(job), IsEmpty());
  EXPECT_THAT(job["no_verdict"].dump(), HasSubstr("2 steps"));
}

// The folders hold each trace twice, as Parquet and gzipped CSV, with the published results.
TEST(WhatIf, GivesByteDancesPublishedSlowdowns) {
  SKIP_WITHOUT_SHARED("real-data/whatif");
  const json slowed = OnlyJob(SharedPath("real-data/whatif/bytedance-AR"));
  EXPECT_NEAR(slowed["slowdown"], 1.973045, 1e-5);
  EXPECT_THAT(Verdicts(slowed), ElementsAre("steady 0"));
  const json heavy = OnlyJob(SharedPath("real-data/whatif/bytedance-ST"));
  EXPECT_NEAR(heavy["slowdown"], 1.178702, 1e-5);
  EXPECT_THAT(Verdicts(heavy), ElementsAre("stage 6 7"));
}

}  // namespace
}  // namespace laggard::test
