// Shipping between the built commands.
#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/wait.h>

#include <fstream>
#include <nlohmann/json.hpp>
#include <optional>

#include "config/options.h"
#include "http/client.h"
#include "sim/live_job.h"
#include "support/command.h"
#include "support/eventually.h"
#include "support/served.h"

namespace laggard {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using test::Eventually;

json Get(const std::string& url, const std::string& path) {
  return json::parse(http::Client(url).Send({.path = "/api/v1/" + path}).body);
}

// Its stderr goes to `home`/log, and its temporary files to `home`/tmp.
pid_t StartLaggard(sim::Children& children, const fs::path& home, std::vector<const char*> words) {
  fs::create_directories(home / "tmp");
  std::ofstream(home / "log").flush();
  return children.Start([&] {
    clearenv();
    setenv(kNodeDirVariable, (home / "node").c_str(), 1);
    setenv(kStacksVariable, "0", 1);
    setenv("TMPDIR", (home / "tmp").c_str(), 1);
    dup2(creat((home / "log").c_str(), 0600), STDERR_FILENO);
    words.insert(words.begin(), "laggard");
    words.push_back(nullptr);
    execv(test::BuiltPath("bin/laggard").c_str(), const_cast<char* const*>(words.data()));
  });
}

json CountsAndFindings(const json& report) {
  const json& job = report.at("jobs").at(0);
  json essence = {{"operations", job.at("operations")},
                  {"collectives_matched", job.at("collectives_matched")},
                  {"slowdown", job.at("slowdown")}};
  for (const json& finding : job.at("findings")) {
    essence["findings"].push_back(
        {finding.at("summary"), finding.at("cause"), finding.value("speedup_if_fixed", json())});
  }
  return essence;
}

TEST(LiveShipping, AgentsThatAreKilledLoseAndRepeatNothing) {
  const test::TempDir home;
  const fs::path folder = home.path() / "job";
  const fs::path spool = home.path() / "spool";
  const test::Served server;
  // Ending it sends SIGKILL.
  std::optional<sim::Children> agent;
  const auto start_agent = [&] {
    StartLaggard(agent.emplace(), home.path(),
                 {"agent", "--server", server.url().c_str(), "--dir", folder.c_str(), "--spool",
                  spool.c_str()});
  };
  const auto received_bytes = [&] {
    return Get(server.url(), "status").at("received_bytes").get<uint64_t>();
  };
  const auto has_ended = [&] {
    const json jobs = Get(server.url(), "jobs").at("jobs");
    return jobs.size() == 1 && jobs[0].at("state") == "ended";
  };
  const sim::JobSpec spec{.layout = sim::Layout::kFsdp,
                          .ranks = 4,
                          .steps = 60,
                          .fault = {sim::FaultKind::kSlowGpu, 2, 1.5},
                          .layer_ms = 10};
  start_agent();
  const sim::HeldSignals signals;
  sim::Children job;
  job.Start([&] {
    sim::RunLiveJob(spec, test::BuiltPath("lib/libnccl-profiler-laggard.so"), signals,
                    [&](int rank) {
                      clearenv();
                      setenv(kEnableVariable, "1", 1);
                      setenv(kDirVariable, folder.c_str(), 1);
                      setenv(kNodeDirVariable, (home.path() / "node").c_str(), 1);
                      setenv(kJobIdVariable, "j", 1);
                      setenv("RANK", std::to_string(rank).c_str(), 1);
                      setenv("WORLD_SIZE", std::to_string(spec.ranks).c_str(), 1);
                    });
  });

  // The first is replaced at once, and the job ends while the second is dead.
  ASSERT_TRUE(Eventually([&] { return received_bytes() > 4000; }));
  agent.reset();
  const uint64_t from_first = received_bytes();
  start_agent();
  ASSERT_TRUE(Eventually([&] { return received_bytes() > from_first || has_ended(); }));
  agent.reset();
  ASSERT_TRUE(job.AwaitAll(signals));
  start_agent();
  ASSERT_TRUE(Eventually(has_ended)) << server.log() << test::ReadFile(home.path() / "log");

  const json offline = json::parse(test::RunLaggard({"analyze", "--format", "json", folder}).out);
  EXPECT_EQ(CountsAndFindings(Get(server.url(), "jobs/j/report")), CountsAndFindings(offline));
  EXPECT_EQ(offline["jobs"][0]["operations"], 4 * 60 * 13);
  EXPECT_EQ(offline["jobs"][0]["findings"][0]["ranks"][0]["rank"], 2);
}

TEST(LiveShipping, TheDemoServesARunningClusterAndLeavesNothingBehind) {
  const test::TempDir home;
  sim::Children children;
  const pid_t demo =
      StartLaggard(children, home.path(), {"demo", "--serve", "--listen", "127.0.0.1:0"});
  std::string log;
  ASSERT_TRUE(Eventually([&] {
    log = test::ReadFile(home.path() / "log");
    return log.find("until Ctrl-C") != std::string::npos;
  })) << log;
  const size_t begin = log.find("http://");
  const std::string url = log.substr(begin, log.find('\n', begin) - begin);

  std::map<std::string, json> jobs;
  const auto look = [&] {
    const json list = Get(url, "jobs");
    for (const json& job : list.at("jobs")) jobs[job.at("id")] = job;
    return std::ranges::count_if(jobs,
                                 [](const auto& job) { return job.second.at("findings") == 1; });
  };
  ASSERT_TRUE(Eventually([&] { return look() == 6 && jobs.size() == 8; })) << json(jobs);
  EXPECT_EQ(jobs["48211.0"]["name"], "llm-70b");
  EXPECT_EQ(jobs["48211.0"]["simulated"], true);
  EXPECT_EQ(jobs["48211.0"]["state"], "running");
  EXPECT_TRUE(Eventually([&] {
    json offenders = Get(url, "offenders").at("offenders");
    return !offenders.empty() && offenders[0].at("jobs").size() == 3;
  }));

  kill(demo, SIGTERM);
  siginfo_t ending{};
  waitid(P_PID, demo, &ending, WEXITED | WNOWAIT);
  EXPECT_EQ(ending.si_code, CLD_EXITED);
  EXPECT_EQ(ending.si_status, 0);
  EXPECT_TRUE(fs::is_empty(home.path() / "tmp"));
}

}  // namespace
}  // namespace laggard
