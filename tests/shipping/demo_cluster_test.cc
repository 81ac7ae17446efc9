#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>

#include "diagnosis/analyze.h"
#include "recording/reader.h"
#include "sim/cluster_job.h"
#include "support/files.h"

namespace laggard {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr int64_t kNowNs = 1'800'000'000 * kSecondNs;

// Two minutes after the demo began.
std::vector<Finding> FindingsOf(std::string_view name) {
  const std::vector<sim::ClusterJobSpec> jobs = sim::DemoCluster();
  const test::TempDir folder;
  {
    sim::ClusterJob job(
        *std::ranges::find(jobs, name, [](const auto& spec) { return spec.identity.name; }),
        folder.path(), kNowNs);
    for (int second = 0; second < 120; ++second) job.PlayUntil(kNowNs + second * kSecondNs);
  }
  std::vector<std::string> paths;
  for (const auto& entry : std::filesystem::directory_iterator(folder.path()))
    paths.push_back(entry.path());
  OpenedRecordings opened = OpenRecordings(paths);
  AnalysisInput input{.sources = std::move(opened.sources)};
  input.nodes = std::move(opened.nodes);
  input.profiles = std::move(opened.profiles);
  const std::vector<JobReport> reports = Analyze(input, {});
  EXPECT_EQ(reports.size(), 1);
  return reports.at(0).findings;
}

Finding OnlyFindingOf(std::string_view name) {
  const std::vector<Finding> findings = FindingsOf(name);
  EXPECT_EQ(findings.size(), 1) << name;
  return findings.at(0);
}

TEST(DemoCluster, OneGpuIsPowerCappedInThreeJobs) {
  const Finding running = OnlyFindingOf("llm-70b");
  EXPECT_EQ(running.cause, Cause::kPowerCap);
  EXPECT_EQ(running.ranks.at(0).host, "node02");
  EXPECT_THAT(running.ranks.at(0).gpu.uuid, testing::StartsWith("GPU-"));
  for (const std::string_view name : {"vit-sweep", "ablation"}) {
    const Finding ended = OnlyFindingOf(name);
    EXPECT_EQ(ended.cause, Cause::kPowerCap);
    EXPECT_EQ(ended.ranks.at(0).gpu, running.ranks.at(0).gpu);
  }
}

TEST(DemoCluster, TheHealthyJobsHaveNoFinding) {
  EXPECT_THAT(FindingsOf("vit-finetune"), IsEmpty());
  EXPECT_THAT(FindingsOf("asr-baseline"), IsEmpty());
}

TEST(DemoCluster, ProfilesNameTheSlowLoader) {
  EXPECT_THAT(OnlyFindingOf("asr-large").evidence, Contains(HasSubstr("resample_audio")));
}

TEST(DemoCluster, NetworkStepsNameTheSlowLink) {
  const Finding finding = OnlyFindingOf("llm-13b");
  EXPECT_EQ(finding.cause, Cause::kNic);
  EXPECT_THAT(finding.slow_operation.value().suspect_hosts, ElementsAre("node10"));
  EXPECT_THAT(finding.slow_operation.value().suspect_ranks, testing::Not(IsEmpty()));
}

TEST(DemoCluster, StacksShowWhereTheHungRankIs) {
  const Finding finding = OnlyFindingOf("reward-model");
  EXPECT_EQ(finding.kind, FindingKind::kHang);
  EXPECT_EQ(finding.ranks.at(0).rank, 6);
  EXPECT_THAT(finding.evidence, Contains(HasSubstr("log_metrics")));
}

}  // namespace
}  // namespace laggard
