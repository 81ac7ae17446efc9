// Two servers on one ClickHouse of two shards, fed with simulated jobs.

#include <gmock/gmock.h>

#include <csignal>
#include <nlohmann/json.hpp>
#include <set>

#include "agent/shipper.h"
#include "base/unix_clock.h"
#include "client/server_client.h"
#include "sim/cluster_job.h"
#include "support/clickhouse.h"
#include "support/eventually.h"
#include "support/served.h"

namespace laggard::test {
namespace {

using nlohmann::json;
using testing::SizeIs;

json Get(const Served& server, const std::string& path) {
  return json::parse(ServerClient(server.url()).Get(path));
}

// Each has ended, and had the same slow GPU. Returns its key.
std::string Record(int number, const std::filesystem::path& folder) {
  sim::ClusterJobSpec spec = sim::DemoCluster().front();
  spec.identity.slurm.job = std::to_string(number);
  spec.identity.id = spec.identity.slurm.job + ".0";
  sim::ClusterJob(spec, folder, UnixNowNs()).PlayUntil(UnixNowNs());
  return JobKey(spec.identity);
}

TEST(SharedStore, EachJobGoesToOneServerAndBothAnswerForAll) {
  REQUIRE_CLICKHOUSE();
  const ClickHouseShards shards;
  Served first({"--store", shards.Address()});
  const Served second({"--store", shards.Address()});
  const auto has_received = [](const Served& server) {
    return Get(server, "status").at("shipments") > 0;
  };

  // Which server gets a job depends on their ports.
  const TempDir recordings;
  std::vector<std::string> keys;
  for (int number = 1; number < 30 && !(has_received(first) && has_received(second)); ++number) {
    const std::filesystem::path folder = recordings.path() / std::to_string(number);
    keys.push_back(Record(number, folder));
    SendFolder(folder, {first.url(), second.url()}, {}, {}, std::chrono::minutes(2));
    if (number == 1) {
      EXPECT_NE(has_received(first), has_received(second));
    }
  }
  const auto lists_all = [&](const Served& server) {
    const json jobs = Get(server, "jobs").at("jobs");
    return std::cmp_equal(
        std::ranges::count_if(jobs, [](const json& job) { return job.at("state") == "ended"; }),
        keys.size());
  };
  ASSERT_TRUE(Eventually([&] { return lists_all(first) && lists_all(second); }))
      << first.log() << second.log();

  const json jobs = Get(second, "jobs").at("jobs");
  std::set<std::string> owners;
  for (const json& job : jobs) owners.insert(job.at("server").get<std::string>());
  EXPECT_THAT(owners, SizeIs(2));

  std::vector<json> reports;
  reports.reserve(keys.size());
  for (const std::string& key : keys) reports.push_back(Get(first, "jobs/" + key + "/report"));
  const json incidents = Get(first, "incidents");
  first.Stop(SIGKILL);
  for (size_t i = 0; i < keys.size(); ++i) {
    EXPECT_EQ(json::diff(Get(second, "jobs/" + keys[i] + "/report"), reports[i]), json::array());
    const json& finding = reports[i].at("jobs").at(0).at("findings").at(0);
    EXPECT_EQ(finding.at("ranks").at(0).at("rank"), 5);
    EXPECT_THAT(finding.at("evidence").dump(), testing::HasSubstr("was also a straggler in"));
  }
  EXPECT_EQ(Get(second, "incidents"), incidents);
  const json offenders = Get(second, "offenders").at("offenders");
  ASSERT_THAT(offenders, SizeIs(1));
  EXPECT_THAT(offenders[0].at("jobs").get<std::vector<std::string>>(),
              testing::UnorderedElementsAreArray(keys));
  EXPECT_EQ(offenders[0].at("jobs_served"), keys.size());
}

}  // namespace
}  // namespace laggard::test
