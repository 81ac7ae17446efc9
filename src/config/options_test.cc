#include "config/options.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>
#include <sstream>

#include "support/files.h"

namespace laggard {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

Options Read(const std::map<std::string, std::string>& variables) {
  return ReadOptions([&](const char* name) {
    const auto found = variables.find(name);
    return found == variables.end() ? nullptr : found->second.c_str();
  });
}

TEST(Options, UnsetAndEmptyVariablesGiveTheDefaults) {
  for (const Options& options :
       {Read({}), Read({{kDirVariable, ""}, {kKernelEventsVariable, ""}})}) {
    EXPECT_FALSE(options.enable);
    EXPECT_TRUE(options.kernel_events);
    EXPECT_EQ(options.dir, "laggard-recordings");
    EXPECT_EQ(options.max_disk_mb, 256);
    EXPECT_THAT(options.warnings, IsEmpty());
  }
}

TEST(Options, ReadsEachVariable) {
  const Options options = Read({{"LAGGARD_ENABLE", "Yes"},
                                {"LAGGARD_DIR", "/a b/$HOME"},
                                {"LAGGARD_JOB_ID", "007"},
                                {"LAGGARD_KERNEL_EVENTS", "OFF"},
                                {"LAGGARD_MAX_DISK_MB", "4294967295"},
                                {"LAGGARD_SIMULATED", "true"},
                                {"LAGGARD_HOST", "node07"}});
  EXPECT_TRUE(options.enable);
  EXPECT_EQ(options.dir, "/a b/$HOME");
  EXPECT_EQ(options.job_id, "007");
  EXPECT_FALSE(options.kernel_events);
  EXPECT_EQ(options.max_disk_mb, 4294967295);
  EXPECT_TRUE(options.simulated);
  EXPECT_EQ(options.host, "node07");
  EXPECT_THAT(options.warnings, IsEmpty());
}

TEST(Options, ABadNumberGivesTheDefaultAndAWarning) {
  for (const std::string text : {"0", "-1", "1.5", "10MB", " 1", "4294967296"}) {
    const Options options = Read({{kMaxDiskMbVariable, text}});
    EXPECT_EQ(options.max_disk_mb, 256);
    EXPECT_THAT(options.warnings,
                ElementsAre("LAGGARD_MAX_DISK_MB=" + text +
                            " is not a whole number from 1 to 4294967295; using 256"));
  }
}

TEST(Options, ABadSwitchGivesTheDefaultAndAWarningThatCannotDriveATerminal) {
  const Options options = Read({{kEnableVariable, "2"}, {kKernelEventsVariable, "\x1b[2J\n"}});
  EXPECT_FALSE(options.enable);
  EXPECT_TRUE(options.kernel_events);
  EXPECT_THAT(options.warnings, ElementsAre("LAGGARD_ENABLE=2 is not 0 or 1; using 0",
                                            "LAGGARD_KERNEL_EVENTS=?[2J? is not 0 or 1; using 1"));
}

TEST(Options, ATextWithChoicesTakesNoOther) {
  EXPECT_EQ(Read({{kCudaProfileVariable, "kernels"}}).cuda_profile, "kernels");
  const Options options = Read({{kCudaProfileVariable, "1"}});
  EXPECT_EQ(options.cuda_profile, "off");
  EXPECT_THAT(options.warnings,
              ElementsAre("LAGGARD_CUDA_PROFILE=1 is not off, kernels or instructions; using off"));
}

TEST(Options, TheDocsHaveTheSameTable) {
  std::vector<std::string> documented;
  std::istringstream docs(test::ReadFile(test::SourcePath("docs/options.md")));
  for (std::string line; std::getline(docs, line);) {
    if (line.starts_with("| `LAGGARD_")) documented.push_back(line);
  }
  std::vector<std::string> rows;
  for (const OptionInfo& option : OptionTable()) {
    const std::string value(option.default_value);
    rows.push_back("| `" + std::string(option.name) + "` | " +
                   (value.empty() ? "unset" : "`" + value + "`") + " | " +
                   std::string(option.help) + " |");
  }
  EXPECT_EQ(documented, rows);
}

}  // namespace
}  // namespace laggard
