// Verdicts on jobs that were made outside this project, judged by the tools that come with them.

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "support/command.h"
#include "support/files.h"

namespace laggard::test {
namespace {

TEST(SharedJobs, EveryJudgedJobGetsItsVerdictAndSpeedUp) {
  SKIP_WITHOUT_SHARED("judged-jobs");
  const CommandResult result =
      RunCommand({SharedPath("tools/score"), "--laggard", BuiltPath("bin/laggard")});
  EXPECT_EQ(result.exit_code, 0) << result.out << result.err;
}

TEST(SharedJobs, EveryRecordingOfNcclCallbacksGetsItsVerdict) {
  SKIP_WITHOUT_SHARED("nccl-callbacks");
  const CommandResult result =
      RunCommand({SharedPath("tools/score-callbacks"), "--build", BuiltPath(".")});
  EXPECT_EQ(result.exit_code, 0) << result.out << result.err;
}

TEST(SharedJobs, InspectorLogsOfALateRankNameIt) {
  SKIP_WITHOUT_SHARED("nccl-callbacks");
  for (const std::string mode : {"default", "verbose"}) {
    SCOPED_TRACE(mode);
    const CommandResult result =
        RunLaggard({"analyze", "--format", "json",
                    SharedPath("nccl-callbacks/2.30.7-late-inspector-" + mode)});
    ASSERT_EQ(result.exit_code, 0) << result.err;
    const nlohmann::json jobs = nlohmann::json::parse(result.out).at("jobs");
    ASSERT_EQ(jobs.size(), 1);
    const nlohmann::json& findings = jobs[0].at("findings");
    ASSERT_EQ(findings.size(), 1) << findings.dump(1);
    EXPECT_EQ(findings[0].at("kind"), "straggler");
    ASSERT_EQ(findings[0].at("ranks").size(), 1);
    EXPECT_EQ(findings[0]["ranks"][0].at("rank"), 2);
  }
}

}  // namespace
}  // namespace laggard::test
