#include <gmock/gmock.h>

#include "support/command.h"
#include "support/files.h"

namespace laggard::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

// A job that leaves the recordings of a slow GPU in its folder, and then runs `afterwards`.
CommandResult RunWithSlowGpu(const TempDir& dir, const std::string& afterwards = "true") {
  const fs::path kept = dir.path() / "kept";
  EXPECT_EQ(RunLaggard({"demo", "--keep", kept}).exit_code, 0);
  return RunLaggard(
      {"run", "--no-agent", "--dir", dir.path() / "runs", "--", "bash", "-c",
       R"(mkdir -p "$LAGGARD_DIR"; cp "$0"/*/* "$LAGGARD_DIR"; echo -n "$LAGGARD_DIR"; )" +
           afterwards,
       kept});
}

TEST(HtmlReport, RunLeavesThePageThatAnalyzeWritesAndItIsNoInput) {
  const TempDir dir;
  const CommandResult run = RunWithSlowGpu(dir);
  const fs::path page = fs::path(run.out) / "report.html";
  EXPECT_THAT(run.err, AllOf(HasSubstr("STRAGGLER"), HasSubstr(page.native())));
  const CommandResult again =
      RunLaggard({"analyze", "--format", "html", "--fail-on-findings", run.out});
  EXPECT_EQ(again.exit_code, 1);
  EXPECT_EQ(again.err, "");
  EXPECT_TRUE(again.out == ReadFile(page));
  EXPECT_NE(again.out.find(R"("part":"origin")"), std::string::npos);
}

TEST(HtmlReport, RunKeepsItsTextAndTheJobsExitCodeWhenThePageCannotBeWritten) {
  const TempDir dir;
  const CommandResult run = RunWithSlowGpu(dir, R"(mkdir -p "$LAGGARD_DIR/report.html/x"; exit 3)");
  EXPECT_EQ(run.exit_code, 3);
  EXPECT_THAT(run.err, AllOf(HasSubstr("STRAGGLER"), HasSubstr("no report.html: "),
                             Not(HasSubstr("with charts"))));
}

TEST(HtmlReport, IsWrittenForEachKindOfRealInput) {
  SKIP_WITHOUT_SHARED("real-data");
  const std::vector<std::pair<std::string, std::string>> expected = {
      {"flight-recorder", R"("hop":2)"},
      {"nccl-inspector", R"("verdict":"No verdict on stragglers")"},
      {"nccl-ras", R"("verdict":"Hung")"},
      {"nvidia-smi-q", R"("temperature_c":)"},
      {"whatif", R"("kind":"straggler")"}};
  for (const auto& [folder, text] : expected) {
    const CommandResult result =
        RunLaggard({"analyze", "--format", "html", SharedPath("real-data") / folder});
    EXPECT_EQ(result.exit_code, 0) << folder;
    EXPECT_NE(result.out.find(text), std::string::npos) << folder;
  }
}

}  // namespace
}  // namespace laggard::test
