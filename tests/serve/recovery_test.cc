#include <gmock/gmock.h>
#include <sched.h>
#include <sys/mount.h>

#include <csignal>
#include <fstream>

#include "http/client.h"
#include "scenarios/scenario.h"
#include "serve/feeder.h"
#include "support/clickhouse.h"
#include "support/command.h"
#include "support/eventually.h"
#include "support/served.h"

namespace laggard::test {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using testing::HasSubstr;

// Null unless the server answers 200.
json Get(const Served& server, const std::string& path,
         const std::map<std::string, std::string>& query = {}) {
  const http::Response response =
      http::Client(server.url()).Send({.path = "/api/v1/" + path, .query = query});
  return response.status == 200 ? json::parse(response.body) : json();
}

// The modelled job's date is fixed, and retention would take its readings.
Served Serve(std::vector<std::string> flags = {}) {
  flags.insert(flags.end(), {"--keep-details", "10000"});
  return Served(std::move(flags));
}

bool HasCheckpoint(const fs::path& folder) {
  return std::ranges::any_of(fs::directory_iterator(folder / "jobs"),
                             [](const auto& job) { return fs::exists(job.path() / "checkpoint"); });
}

// A job of 16 ranks whose rank 13 is power-capped from 40% on, with its nodes' readings.
class Recovery : public testing::Test {
 protected:
  void SetUp() override {
    Record({.job = Fsdp(2, {sim::FaultKind::kSlowGpu, 13, 1.5, 0.4}),
            .at_onset = On(1,
                           [](FakeNode& node) {
                             Throttle(node.gpus[5], kPowerCapReason, 1110);
                             node.gpus[5].power_limit_w = 350;
                           }),
            .edit_process = [](Process& process) { process.job_id = "run/1 <b>"; }},
           recordings_);
    feeder_.emplace(recordings_.path());
    job_path_ = "jobs/" + http::PercentEncoded(feeder_->key());
  }

  void Feed(const Served& server, double share, bool acknowledged = true) {
    ASSERT_TRUE(Eventually([&] { return feeder_->Offer(server.url(), share, acknowledged); }))
        << server.log();
  }

  static json Incidents(const Served& server) {
    const json answer = Get(server, "incidents");
    return answer.is_null() ? json::array() : answer["incidents"];
  }

  void ExpectTheOfflineReport(const Served& server) {
    ASSERT_TRUE(Eventually([&] {
      const json answer = Get(server, "jobs");
      return !answer.is_null() && answer["jobs"].size() == 1 &&
             answer["jobs"][0]["state"] == "ended";
    })) << server.log();
    const Verdict offline = Judged(recordings_.path());
    ASSERT_THAT(offline.Findings(), testing::ElementsAre("straggler/power_cap"));
    EXPECT_EQ(json::diff(offline.job, Get(server, job_path_ + "/report")["jobs"][0]),
              json::array());
    const json incidents = Incidents(server);
    ASSERT_EQ(incidents.size(), 1U) << incidents;
    EXPECT_EQ(incidents[0]["cause"], "power_cap");
    EXPECT_EQ(incidents[0]["ranks"][0]["rank"], 13);
  }

  TempDir recordings_;
  std::optional<Feeder> feeder_;
  std::string job_path_;
};

TEST_F(Recovery, TheCulpritIsNamedWhileTheJobRunsAndTheReportOutlivesTheServer) {
  Served server = Serve();
  Feed(server, 0.85);
  ASSERT_TRUE(Eventually([&] { return !Incidents(server).empty(); })) << server.log();
  const json opened = Incidents(server)[0];
  EXPECT_EQ(opened["ranks"][0]["rank"], 13);
  EXPECT_EQ(opened["open"], true);
  Feed(server, 1);
  ExpectTheOfflineReport(server);
  EXPECT_EQ(Incidents(server)[0]["id"], opened["id"]);
  EXPECT_EQ(Incidents(server)[0]["open"], false);

  // It reads the journal again, which must not open the incident again.
  const json ended = Get(server, "jobs")["jobs"][0];
  EXPECT_EQ(server.Stop(SIGTERM), 0);
  server.Start();
  ASSERT_TRUE(Eventually([&] {
    const json entry = Get(server, "jobs")["jobs"][0];
    return entry["updated"] > ended["updated"] && entry["state"] == "ended";
  }));
  ExpectTheOfflineReport(server);

  server.Stop(SIGTERM);
  // Only the store is left.
  fs::remove_all(server.folder() / "jobs");
  server.Start();
  ExpectTheOfflineReport(server);
  EXPECT_THAT(Get(server, job_path_ + "/readings", {{"hosts", "node01"}}).dump(),
              HasSubstr("1110"));

  server.Stop(SIGTERM);
  const Served forgetful({"--dir", server.folder(), "--keep-details", "1"});
  EXPECT_TRUE(Eventually([&] {
    return Get(forgetful, job_path_ + "/readings", {{"hosts", "node01"}})["hosts"].empty();
  }));
  ExpectTheOfflineReport(forgetful);
}

TEST_F(Recovery, AKilledServerCountsEverythingOnce) {
  Served server = Serve({"--checkpoint-mb", "0.01"});
  Feed(server, 0.3);
  ASSERT_TRUE(Eventually([&] { return HasCheckpoint(server.folder()); })) << server.log();
  for (const double share : {0.45, 0.6, 0.8}) {
    Feed(server, share, false);
    server.Stop(SIGKILL);
    // As a power cut leaves it: the last write is torn.
    for (const auto& file : fs::recursive_directory_iterator(server.folder() / "jobs")) {
      if (file.path().filename().string().starts_with("journal."))
        std::ofstream(file.path(), std::ios::app) << std::string("\x40\0\0\0torn", 8);
    }
    server.Start();
  }
  Feed(server, 1);
  server.Stop(SIGKILL);
  server.Start();
  ExpectTheOfflineReport(server);
}

TEST_F(Recovery, AKilledClickHouseLosesNothingAndDoesNotStopTheVerdict) {
  REQUIRE_CLICKHOUSE();
  ClickHouseShards shards;
  Served server = Serve({"--store", shards.Address()});
  Feed(server, 0.3);
  for (const int shard : {0, 1}) shards.Kill(shard);
  Feed(server, 1);
  EXPECT_TRUE(Eventually(
      [&] { return Get(server, job_path_).dump().find("power_cap") != std::string::npos; }));
  EXPECT_TRUE(Eventually([&] { return !Get(server, "status")["troubles"].empty(); }));
  for (const int shard : {0, 1}) shards.Restart(shard);
  // Another server has only the store to go by.
  ExpectTheOfflineReport(Serve({"--store", shards.Address()}));
}

TEST_F(Recovery, AFullDiskIsRefusedAndThenCaughtUp) {
  const TempDir disk;
  if (unshare(CLONE_NEWNS) != 0 ||
      mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
      mount("tmpfs", disk.path().c_str(), "tmpfs", 0, "size=32m") != 0) {
    ASSERT_TRUE(std::getenv("CI") == nullptr || geteuid() != 0) << "cannot mount a tmpfs";
    GTEST_SKIP() << "a small file system needs root";
  }
  {
    const Served server = Serve({"--dir", disk.path() / "server", "--checkpoint-mb", "0.01"});
    Feed(server, 0.5);
    std::ofstream(disk.path() / "filler") << std::string(32 << 20, 'x');
    EXPECT_TRUE(Eventually([&] { return server.log().find("nearly full") != std::string::npos; }));
    EXPECT_FALSE(feeder_->Offer(server.url(), 0.9));
    EXPECT_EQ(feeder_->last_status(), 503);
    fs::remove(disk.path() / "filler");
    Feed(server, 1);
    ExpectTheOfflineReport(server);
    EXPECT_TRUE(Eventually([&] { return Get(server, "status")["troubles"].empty(); }))
        << server.log();
  }
  umount(disk.path().c_str());
}

TEST_F(Recovery, AJobWhoseAgentsVanishIsSilentUntilTheyReturn) {
  const Served server = Serve({"--patience", "2"});
  Feed(server, 0.3);
  ASSERT_TRUE(Eventually(
      [&] { return Get(server, job_path_).dump().find("\"silent\"") != std::string::npos; }));
  EXPECT_EQ(Incidents(server), json::array());
  Feed(server, 1);
  ExpectTheOfflineReport(server);
}

TEST(ServeCommand, RefusesAFolderInUseAndBadNumbers) {
  const Served server;
  const CommandResult second =
      RunLaggard({"serve", "--dir", server.folder(), "--listen", "127.0.0.1:0"});
  EXPECT_EQ(second.exit_code, 2);
  EXPECT_THAT(second.err, HasSubstr(server.folder().string() + ": another server uses it"));
  EXPECT_THAT(RunLaggard({"serve", "--dir", server.folder(), "--keep-jobs", "0"}).err,
              HasSubstr("--keep-jobs 0: expected"));
}

}  // namespace
}  // namespace laggard::test
