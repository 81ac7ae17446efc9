#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "support/command.h"
#include "support/files.h"

namespace laggard::test {
namespace {

// "hang absent 9 14"
std::string Verdict(const std::filesystem::path& path) {
  const CommandResult result = RunLaggard({"analyze", "--format", "json", path});
  if (result.exit_code != 0) return result.err;
  const nlohmann::json report = nlohmann::json::parse(result.out);
  if (report.at("jobs").size() != 1) return "not one job";
  std::string text;
  for (const auto& finding : report["jobs"][0].at("findings")) {
    text += finding.at("kind").get<std::string>();
    if (finding["kind"] == "hang") text += " " + finding.at("pattern").get<std::string>();
    for (const auto& rank : finding.at("ranks")) text += " " + rank.at("rank").dump();
  }
  return text;
}

// Each rank lists collectives up to its own number, of which those above `finished` are open.
std::string VerdictOnDumps(const std::vector<std::pair<int, int>>& finished_and_issued) {
  const TempDir dir;
  int rank = 0;
  for (const auto& [finished, issued] : finished_and_issued) {
    nlohmann::json dump = {
        {"pg_config", {{"0", {{"desc", "default_pg"}, {"ranks", "[0, 1, 2]"}}}}}};
    for (int number = 1; number <= issued; ++number) {
      dump["entries"].push_back({{"record_id", number - 1},
                                 {"process_group", nlohmann::json::array({"0", "default_pg"})},
                                 {"profiling_name", "nccl:all_reduce"},
                                 {"collective_seq_id", number},
                                 {"state", number <= finished ? "completed" : "scheduled"}});
    }
    dir.Write("rank_" + std::to_string(rank++) + ".json", dump.dump());
  }
  return Verdict(dir.path());
}

TEST(HangDumps, TellsTheWaysOfHanging) {
  EXPECT_EQ(VerdictOnDumps({{5, 6}, {5, 5}, {5, 6}}), "hang absent 1");
  EXPECT_EQ(VerdictOnDumps({{5, 6}, {2, 6}, {5, 6}}), "hang stalled 1");
  EXPECT_EQ(VerdictOnDumps({{5, 6}, {5, 6}, {5, 6}}), "hang stalled");
  EXPECT_EQ(VerdictOnDumps({{5, 6}, {5, 6}}), "hang absent 2");
}

TEST(HangDumps, TheTextSaysThatHangsWereLookedFor) {
  const TempDir dir;
  dir.Write("dump/rank_0", R"({"entries": [], "pg_status": {}})");
  dir.Write("status", R"({"communicators_count": 0, "communicators": []})");
  for (const char* input : {"dump", "status"}) {
    EXPECT_THAT(RunLaggard({"analyze", dir.path() / input}).out,
                testing::HasSubstr("\nchecked    hangs\n"));
  }
}

TEST(HangDumps, DumpsOfARunningJobFromDifferentMomentsAreNoHang) {
  EXPECT_EQ(VerdictOnDumps({{5, 6}, {8, 9}, {11, 12}}), "");
}

TEST(HangDumps, NamesRankTwoInPyTorchSamples) {
  SKIP_WITHOUT_SHARED("torch-samples");
  for (const char* form : {"pickle", "pickle-named-groups", "json"}) {
    const auto verdict = [&](const char* run) {
      return Verdict(SharedPath("torch-samples") / run / form);
    };
    EXPECT_EQ(verdict("healthy"), "") << form;
    EXPECT_EQ(verdict("late_rank"), "straggler 2") << form;
    EXPECT_EQ(verdict("hang"), "hang absent 2") << form;
    EXPECT_EQ(verdict("hang_subgroup"), "hang absent 2") << form;
    EXPECT_EQ(verdict("mismatch_op"), "hang mismatch 2") << form;
    EXPECT_EQ(verdict("mismatch_dtype"), "hang mismatch 2") << form;
  }
  EXPECT_EQ(Verdict(SharedPath("torch-samples/healthy/kineto")), "");
  EXPECT_EQ(Verdict(SharedPath("torch-samples/late_rank/kineto")), "straggler 2");
}

TEST(HangDumps, NamesTheInjectedRanksOfRealHangs) {
  SKIP_WITHOUT_SHARED("real-data/flight-recorder");
  const std::filesystem::path runs = SharedPath("real-data/flight-recorder");
  EXPECT_EQ(Verdict(runs / "nvrx-gpu_error_1st"), "hang absent 12 14");
  EXPECT_EQ(Verdict(runs / "nvrx-gpu_error_2nd"), "hang absent 9 14");
  EXPECT_EQ(Verdict(runs / "nvrx-lock_gil_1st"), "hang absent 9 14");
}

}  // namespace
}  // namespace laggard::test
