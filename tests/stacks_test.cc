// Real Python ranks that load the plugin, under `laggard run`.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <future>
#include <nlohmann/json.hpp>
#include <set>

#include "support/command.h"
#include "support/files.h"

namespace laggard::test {
namespace {

using namespace std::chrono_literals;
namespace fs = std::filesystem;
using nlohmann::json;
using ::testing::HasSubstr;
using ::testing::Not;

class StacksOnRealCores : public testing::Test {
 protected:
  // Returns what `run` has said.
  std::string Run(const std::string& fault, const std::string& seconds,
                  std::vector<std::string> environment = {}) const {
    environment.push_back("LAGGARD_NODE_DIR=" + (dir_.path() / "node").string());
    const CommandResult result = RunCommand(
        {"sh", "-c", R"(exec "$@" 2>"$0")", dir_.path() / "said", BuiltPath("bin/laggard"), "run",
         "--dir", runs_, "--", "python3", SourcePath("tests/programs/python_job.py"),
         BuiltPath("tests/libtoy_nccl.so"), dir_.path(), "--fault", fault, "--seconds", seconds},
        environment);
    EXPECT_EQ(result.exit_code, 0) << Said();
    return Said();
  }

  // Stops the job once `is_enough` holds, or after a minute.
  std::string RunUntil(const std::string& fault, const std::function<bool()>& is_enough,
                       const std::vector<std::string>& environment = {}) const {
    dir_.Write("said", "");
    auto said = std::async(std::launch::async, [&] { return Run(fault, "90", environment); });
    for (int tries = 0; tries < 60; ++tries) {
      if (said.wait_for(1s) == std::future_status::ready || is_enough()) break;
    }
    dir_.Write("stop", "");
    return said.get();
  }

  std::string Said() const { return ReadFile(dir_.path() / "said"); }

  json Job() const {
    const CommandResult result = RunLaggard({"analyze", "--format", "json", runs_});
    EXPECT_THAT(result.err, Not(HasSubstr("stack-request")));
    return result.exit_code == 0 ? json::parse(result.out)["jobs"][0] : json::object();
  }

  // The first finding of that kind, or an empty one.
  json FindingOf(const std::string& kind) const {
    for (const json& finding : Job().value("findings", json::array())) {
      if (finding["kind"] == kind) return finding;
    }
    return {{"ranks", json::array()}, {"functions", json::array()}};
  }

  std::string Folded(int rank, const std::vector<std::string>& flags = {}) const {
    std::vector<std::string> words = {"flame",    runs_,   "--rank", std::to_string(rank),
                                      "--format", "folded"};
    words.insert(words.end(), flags.begin(), flags.end());
    return RunLaggard(words).out;
  }

  TempDir dir_;
  const std::string runs_ = dir_.path() / "runs";
};

TEST_F(StacksOnRealCores, NamesTheFunctionThatSlowsARankInAJobOfSixSeconds) {
  EXPECT_THAT(Run("function", "6"), HasSubstr("slow_tokenize_batch"));
  const json finding = FindingOf("straggler");
  ASSERT_EQ(finding["ranks"].size(), 1) << Said();
  EXPECT_EQ(finding["ranks"][0]["rank"], 2);
  EXPECT_EQ(finding.at("functions").at(0)["function"], "slow_tokenize_batch");
}

TEST_F(StacksOnRealCores, NamesTheGarbageCollectorFromABurstOnTheSuspectAndOnePeer) {
  const auto blames_collector = [&] {
    return FindingOf("straggler")["functions"].dump().find("garbage_collection") !=
           std::string::npos;
  };
  EXPECT_THAT(RunUntil("garbage", blames_collector), HasSubstr("garbage collector"));
  const json finding = FindingOf("straggler");
  ASSERT_EQ(finding["ranks"].size(), 1) << Said();
  EXPECT_EQ(finding["ranks"][0]["rank"], 2);
  EXPECT_EQ(finding.at("functions").at(0)["activity"], "garbage_collection");
  EXPECT_THAT(Folded(2, {"--native"}), HasSubstr("gc_collect_main"));
  EXPECT_THAT(Job()["blind_spots"].dump(), HasSubstr("burst of profiling"));
}

TEST_F(StacksOnRealCores, ABurstThatHoldsUpTheHealthyPeerDoesNotGetItBlamed) {
  const fs::path sampler = dir_.Write("slow-py-spy", R"sh(#!/bin/sh
    case "$*" in *chrometrace*) ;; *) exec py-spy "$@" ;; esac
    for pid; do :; done
    if [ "$pid" = "$(cat "${0%/*}/pid-2")" ]; then exec py-spy "$@"; fi
    trap 'kill -CONT "$pid"; touch "$0.done"; exit' INT
    while kill -STOP "$pid"; do sleep 0.2; kill -CONT "$pid"; sleep 0.01; done)sh");
  fs::permissions(sampler, fs::perms::owner_all);
  RunUntil("function", [&] { return fs::exists(sampler.string() + ".done"); },
           {"LAGGARD_PY_SPY=" + sampler.string()});
  const auto blamed = [&] {
    std::set<int> ranks;
    for (const json& finding : Job().value("findings", json::array())) {
      if (finding["kind"] != "straggler") continue;
      for (const json& rank : finding["ranks"]) ranks.insert(rank["rank"].get<int>());
    }
    return ranks;
  };
  EXPECT_THAT(blamed(), testing::ElementsAre(2)) << Said();

  for (const fs::path& file : fs::recursive_directory_iterator(runs_)) {
    if (file.filename().string().find("-profile") != std::string::npos) fs::remove(file);
  }
  EXPECT_GT(blamed().size(), 1) << "the burst did not slow the peer";
}

TEST_F(StacksOnRealCores, NamesTheFunctionInWhichTheAbsentRankIsStuck) {
  json finding;
  std::string stacks;
  const std::string said = RunUntil("hang", [&] {
    if (Said().find("not moving") == std::string::npos) return false;
    finding = FindingOf("hang");
    stacks = Folded(0, {"--finding", finding.value("id", json(1)).dump()});
    return stacks.find("ToyAllReduce") != std::string::npos;
  });
  ASSERT_EQ(finding["ranks"].size(), 1) << said;
  EXPECT_EQ(finding["ranks"][0]["rank"], 2);
  EXPECT_EQ(finding.at("functions").at(0)["function"], "read_next_shard");
  EXPECT_THAT(stacks, testing::ContainsRegex("all_reduce.*ToyAllReduce.*pthread_barrier_wait"));
  EXPECT_THAT(said.substr(0, said.find("withdrawn")), HasSubstr("stuck in read_next_shard"));
}

TEST_F(StacksOnRealCores, NamesNothingInAHealthyJob) {
  Run("none", "4");
  const json job = Job();
  for (const json& finding : job.at("findings")) EXPECT_EQ(finding.at("functions"), json::array());
  for (int rank = 0; rank < 4; ++rank) EXPECT_THAT(Folded(rank), HasSubstr("forward"));
}

TEST_F(StacksOnRealCores, SaysWhenPySpyIsMissing) {
  Run("none", "2", {"LAGGARD_PY_SPY=no-such-py-spy"});
  EXPECT_THAT(Job()["blind_spots"].dump(), HasSubstr("pip install py-spy"));
}

}  // namespace
}  // namespace laggard::test
