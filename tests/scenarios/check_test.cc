// `laggard check` on a stand-in node, and `laggard analyze` on real tickets' files.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <thread>

#include "scenarios/scenario.h"
#include "support/command.h"
#include "support/files.h"

namespace laggard::test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;

struct Checked {
  int exit_code = 0;
  Verdict verdict;
};

Checked Check(FakeNode& node, std::vector<std::string> flags = {}) {
  node.Advance(0);
  std::vector<std::string> environment = node.environment();
  environment.emplace_back("LAGGARD_HOST=node07");
  flags.insert(flags.begin(), {"check", "--format", "json"});
  const auto ticking = node.RunInRealTime();
  const CommandResult result = RunLaggard(flags, environment);
  return {result.exit_code, {nlohmann::json::parse(result.out).at("jobs").at(0)}};
}

TEST(Check, PassesAHealthyNodeAtItsPowerCap) {
  FakeNode node;
  for (FakeGpu& gpu : node.gpus) gpu.clock_reasons = kPowerCapReason;
  const auto [exit_code, verdict] = Check(node, {"--strict"});
  EXPECT_EQ(exit_code, 0) << verdict.job["checks"];
  EXPECT_TRUE(verdict.job["id"].is_null());
  EXPECT_THAT(verdict.Checks("clean"), SizeIs(5));
}

TEST(Check, FailsANodeWithAFault) {
  FakeNode node;
  node.gpus[6].clock_reasons = kPowerBrakeReason;
  const auto [exit_code, verdict] = Check(node);
  EXPECT_EQ(exit_code, 1);
  EXPECT_THAT(verdict.Findings(), ElementsAre("node/power_brake"));
  EXPECT_EQ(verdict.First()["host"], "node07");
  EXPECT_EQ(verdict.First()["gpu"], 6);
}

TEST(Check, DoesNotFailANodeForAJobsOwnQuota) {
  FakeNode node;
  node.cgroups["/job"] = {.quota_cpus = 6, .throttled_share = 0.9};
  const auto [exit_code, verdict] = Check(node);
  EXPECT_EQ(exit_code, 0);
  EXPECT_THAT(verdict.Findings(), ElementsAre("node/cpu_quota"));
}

TEST(Check, EndsThoughAGpuIsStuckAndDoesNotCallItClean) {
  FakeNode node;
  node.gpus[2].stuck = true;
  const auto [exit_code, verdict] = Check(node, {"--strict"});
  EXPECT_EQ(exit_code, 3);
  EXPECT_THAT(verdict.Checks("unreadable"), Contains("gpu_health on node07"));
  EXPECT_THAT(verdict.job["checks"][4].value("detail", ""), HasSubstr("timed out"));
}

TEST(Check, WatchesUntilAFaultAppears) {
  FakeNode node;
  node.Advance(0);
  // The shell ends the watch once it has printed twice.
  const TempDir folder;
  const std::string script = R"(
    "$0" check --watch > "$1/out" & watch=$!
    await() { until grep -q "$2" "$1/out" || ! kill -0 $watch; do sleep 0.1; done; }
    await "$1" 'NOTHING FOUND'; : > "$1/healthy"
    await "$1" ^NODE; kill $watch; cat "$1/out")";
  const std::jthread breaker([&] {
    while (!std::filesystem::exists(folder.path() / "healthy"))
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
    node.gpus[1].remap_failed = true;
    node.Advance(0);
  });
  const CommandResult result =
      RunCommand({"sh", "-c", script, BuiltPath("bin/laggard"), folder.path()}, node.environment());
  EXPECT_THAT(OnOneLine(result.out),
              testing::ContainsRegex("NOTHING FOUND.*out of spare memory rows"));
}

Verdict Analyzed(const std::string& relative) {
  return Judged(SharedPath("real-data/" + relative));
}

TEST(RealTickets, ShowTheirFaultsAndNoOthers) {
  SKIP_WITHOUT_SHARED("real-data/nvidia-smi-q");
  const std::map<std::string, std::string> faults = {
      {"nvidia-smi-query.535.129.03.out.0.valid.a10", "node/memory_errors"},
      {"nvidia-smi-query.535.161.08.out.0.valid", "node/power_brake"},
      {"nvidia-smi-query.535.183.01.out.0.valid", "node/power_brake"},
      {"nvlink.bad.out", "node/nvlink"},
      {"bad_nvlink_status.txt", "node/nvlink"},
      {"dmesg-with-xid-119.log", "node/xid"},
      {"dmesg-time-format-iso.log", "node/xid"},
      {"sxid-20034.log", "node/nvlink"},
      {"1dev_6flap_syslog", "node/nic"}};
  const std::filesystem::path root = SharedPath("real-data");
  size_t files = 0;
  for (const char* folder : {"nvidia-smi-q", "nvidia-smi-xml", "nvidia-smi-topo",
                             "nvidia-smi-nvlink", "dcgm", "dmesg", "ibstat"}) {
    for (const auto& entry : std::filesystem::recursive_directory_iterator(root / folder)) {
      if (!entry.is_regular_file()) continue;
      ++files;
      const auto fault = faults.find(entry.path().filename());
      EXPECT_EQ(Analyzed(entry.path().lexically_relative(root)).Findings(),
                fault != faults.end() ? std::vector{fault->second} : std::vector<std::string>())
          << entry.path();
    }
  }
  EXPECT_GT(files, faults.size());
}

TEST(RealTickets, OfManyMachinesInOneFolderStayApart) {
  SKIP_WITHOUT_SHARED("real-data/nvidia-smi-q");
  const Verdict verdict = Analyzed("nvidia-smi-q");
  EXPECT_THAT(verdict.Findings(), SizeIs(3));
  EXPECT_THAT(Analyzed("ibstat").Findings(), IsEmpty());
  EXPECT_THAT(Analyzed("nvidia-smi-q/gpud/nvidia-smi-query.535.161.08.out.0.valid").First()["gpus"],
              SizeIs(8));
}

}  // namespace
}  // namespace laggard::test
