#include <gmock/gmock.h>

#include <atomic>
#include <mutex>
#include <nlohmann/json.hpp>
#include <shared_mutex>

#include "base/time.h"
#include "base/unix_clock.h"
#include "http/server.h"
#include "server/alerts/messages.h"
#include "server/alerts/metrics.h"
#include "server/alerts/notifier.h"
#include "server/alerts/silences.h"
#include "support/eventually.h"

namespace laggard {
namespace {

using nlohmann::json;
using test::Eventually;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

constexpr int64_t kStartNs = 1'772'373'730 * kSecondNs;

class SettingsStore : public Store {
 public:
  void PutSetting(const Setting& setting) override {
    const auto lock = Enter();
    std::erase_if(settings_, [&](const Setting& old) {
      return old.group == setting.group && old.name == setting.name;
    });
    if (!setting.text.empty()) settings_.push_back(setting);
  }
  std::vector<Setting> Settings(const std::string& group) override {
    const auto lock = Enter();
    std::vector<Setting> found = settings_;
    std::erase_if(found, [&](const Setting& setting) { return setting.group != group; });
    return found;
  }
  void PutIncidents(std::span<const Incident> incidents) override {
    const auto lock = Enter();
    incidents_.assign(incidents.begin(), incidents.end());
  }
  std::vector<Incident> Incidents(const IncidentFilter&) override {
    const auto lock = Enter();
    return incidents_;
  }
  void PutJobs(std::span<const JobEntry>) override {}
  void PutPieces(std::span<const Piece>) override {}
  void PutGpuUses(std::span<const GpuUse>) override {}
  std::vector<JobEntry> Jobs(const JobFilter&) override { return {}; }
  std::vector<Piece> Pieces(const PieceFilter&) override { return {}; }
  std::vector<GpuUse> GpuUses(const GpuUseFilter&) override { return {}; }
  void Expire(int64_t, int64_t) override {}

  // Every call hangs while the lock is held.
  std::unique_lock<std::mutex> Enter() {
    if (away) throw std::runtime_error("the store is away");
    return std::unique_lock(mutex_);
  }

  std::atomic<bool> away = false;

 private:
  std::mutex mutex_;
  std::vector<Setting> settings_;
  std::vector<Incident> incidents_;
};

class ScriptedFleet : public Fleet {
 public:
  void Put(const Incident& incident) {
    const std::lock_guard lock(mutex_);
    std::erase_if(incidents_, [&](const Incident& old) { return old.id == incident.id; });
    incidents_.push_back(incident);
  }
  void Forget() {
    const std::lock_guard lock(mutex_);
    incidents_.clear();
  }
  // Until the notifier has had many chances to send what it should not.
  void AwaitLooks() {
    const int enough = looks_ + 20;
    ASSERT_TRUE(Eventually([&] { return looks_ >= enough; }));
  }

  std::vector<Incident> OwnIncidents() override {
    const std::lock_guard lock(mutex_);
    ++looks_;
    return incidents_;
  }
  std::vector<JobEntry> OwnJobs() override { return jobs; }
  ServerStatus Status() override { return {.name = "one", .shipments = 7}; }
  SettingsStore& store() override { return store_; }
  recording::Receipt Receive(recording::Shipment) override { return {}; }
  std::vector<JobEntry> Jobs(const JobFilter& filter) override { return store_.Jobs(filter); }
  std::vector<Incident> Incidents(const IncidentFilter& filter) override {
    return store_.Incidents(filter);
  }
  std::unique_ptr<JobData> Job(const std::string&) override { return nullptr; }

  std::vector<JobEntry> jobs;

 private:
  std::mutex mutex_;
  std::vector<Incident> incidents_;
  std::atomic<int> looks_ = 0;
  SettingsStore store_;
};

class MockReceiver {
 public:
  std::string url() const { return server_.url() + "/hook/s3cret?key=s3cret"; }

  // "opened a", for each message that it accepted.
  std::vector<std::string> Heard() {
    const std::lock_guard lock(mutex_);
    return heard_;
  }
  json Last() {
    const std::lock_guard lock(mutex_);
    return last_;
  }
  bool Hears(size_t count) {
    return Eventually([&] { return Heard().size() >= count; });
  }

  std::atomic<int> status = 200;
  std::atomic<int> requests = 0;
  std::atomic<bool> asks_for_a_pause = false;
  std::shared_mutex gate;  // it hangs while this is held

 private:
  http::Response Answer(const http::Request& request) {
    const int answer = status;
    ++requests;
    const std::shared_lock pass(gate);
    EXPECT_EQ(request.method + " " + request.path, "POST /hook/s3cret");
    EXPECT_THAT(request.query, ElementsAre(testing::Pair("key", "s3cret")));
    if (asks_for_a_pause) return {429, {{"retry-after", "300"}}};
    if (answer != 200) return {.status = answer, .body = "no such hook: " + request.path};
    const json body = json::parse(request.body);
    const std::lock_guard lock(mutex_);
    heard_.push_back(body.value("event", "slack") + " " + body.value("id", "text"));
    last_ = body;
    return {};
  }

  std::mutex mutex_;
  std::vector<std::string> heard_;
  json last_;
  http::Server server_{{}, [this](const http::Request& request) { return Answer(request); }};
};

Incident Straggler(const std::string& id, const std::string& host = "node07") {
  return {.id = id,
          .job = {.id = "48211.0", .slurm = {.job = "48211"}, .name = "train", .user = "ada"},
          .finding_id = 1,
          .cause = Cause::kPowerCap,
          .summary = "Rank 13 is late.",
          .evidence = {"Its limit is 350 W."},
          .advice = {"Raise the limit."},
          .hosts = {host},
          .ranks = {{13, host, 113, {5}}},
          .start_ns = kStartNs,
          .end_ns = kStartNs + 360 * kSecondNs,
          .gpu_hours_lost = 1.9,
          .opened_ns = UnixNowNs()};
}

Incident Resolved(Incident incident) {
  incident.resolved_ns = UnixNowNs();
  return incident;
}

class NotifierTest : public testing::Test {
 protected:
  void Start(std::vector<std::string> others = {}, std::vector<std::string> slack = {}) {
    notifier_.reset();
    others.push_back(receiver_.url());
    notifier_.emplace(fleet_,
                      NotifierSettings{others, std::move(slack), "", std::chrono::milliseconds(5)});
  }

  ScriptedFleet fleet_;
  MockReceiver receiver_;
  std::optional<Notifier> notifier_;
};

TEST_F(NotifierTest, AlertsOnceAndResolvesOnceThroughRestarts) {
  fleet_.Put(Resolved(Straggler("past")));
  Start({receiver_.url()});
  fleet_.Put(Straggler("a"));
  ASSERT_TRUE(receiver_.Hears(1));
  fleet_.AwaitLooks();
  Start();
  fleet_.AwaitLooks();
  fleet_.Put(Resolved(Straggler("a")));
  ASSERT_TRUE(receiver_.Hears(2));
  fleet_.AwaitLooks();
  Start();
  fleet_.AwaitLooks();
  EXPECT_THAT(receiver_.Heard(), ElementsAre("opened a", "resolved a"));
  for (const Setting& setting : fleet_.store().Settings("alerts")) {
    EXPECT_THAT(setting.name + setting.text, Not(HasSubstr("s3cret")));
  }
}

TEST_F(NotifierTest, SendsAfterARestartWhatItStillOwed) {
  receiver_.status = 503;
  Start();
  fleet_.Put(Straggler("a"));
  ASSERT_TRUE(Eventually([&] { return receiver_.requests > 0; }));
  notifier_.reset();
  fleet_.Forget();
  fleet_.store().PutIncidents({{Resolved(Straggler("a"))}});
  receiver_.status = 200;
  Start();
  ASSERT_TRUE(receiver_.Hears(2));
  EXPECT_THAT(receiver_.Heard(), ElementsAre("opened a", "resolved a"));
}

TEST_F(NotifierTest, RetriesInOrderAndLogsNoSecret) {
  testing::internal::CaptureStderr();
  receiver_.status = 500;
  Start();
  fleet_.Put(Resolved(Straggler("a")));
  EXPECT_TRUE(Eventually([&] { return receiver_.requests >= 4; }));
  fleet_.Forget();
  receiver_.status = 200;
  EXPECT_TRUE(receiver_.Hears(2));
  notifier_.reset();
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              testing::AllOf(HasSubstr("webhook 1: it answered with status 500"),
                             Not(HasSubstr("s3cret"))));
  EXPECT_THAT(receiver_.Heard(), ElementsAre("opened a", "resolved a"));
  EXPECT_THAT([&] { Start({"ftp://127.0.0.1/s3cret"}); },
              testing::ThrowsMessage<std::invalid_argument>(Not(HasSubstr("s3cret"))));
}

TEST_F(NotifierTest, AResolveSaysWhetherTheFaultIsOver) {
  size_t messages = 0;
  for (const auto& [reason, state, finding_id] : {std::tuple("over", JobState::kRunning, 1),
                                                  {"withdrawn", JobState::kRunning, 0},
                                                  {"job_ended", JobState::kEnded, 1},
                                                  {"job_silent", JobState::kSilent, 1}}) {
    Incident incident = Straggler(reason);
    incident.finding_id = finding_id;
    fleet_.jobs = {{.identity = incident.job, .state = state}};
    Start();
    fleet_.Put(Resolved(incident));
    ASSERT_TRUE(receiver_.Hears(messages += 2));
    EXPECT_EQ(receiver_.Last()["reason"], reason);
    fleet_.AwaitLooks();
    notifier_.reset();
  }
}

TEST_F(NotifierTest, PausesWhenAskedTo) {
  receiver_.asks_for_a_pause = true;
  fleet_.Put(Straggler("a"));
  fleet_.Put(Straggler("b"));
  Start();
  ASSERT_TRUE(Eventually([&] { return receiver_.requests > 0; }));
  fleet_.AwaitLooks();
  EXPECT_EQ(receiver_.requests, 1);
}

TEST_F(NotifierTest, AReceiverThatHangsDelaysNoOther) {
  MockReceiver stuck;
  MockReceiver slack;
  const std::lock_guard closed(stuck.gate);
  Start({stuck.url()}, {slack.url()});
  fleet_.Put(Straggler("a"));
  ASSERT_TRUE(Eventually([&] { return stuck.requests > 0; }));
  fleet_.Put(Resolved(Straggler("a")));
  EXPECT_TRUE(receiver_.Hears(2) && slack.Hears(2));
  EXPECT_THAT(slack.Heard(), ElementsAre("slack text", "slack text"));
  EXPECT_EQ(stuck.requests, 1);
  notifier_.reset();
}

TEST_F(NotifierTest, AlertsWhileTheStoreIsAwayAndRecordsItLater) {
  fleet_.store().away = true;
  Start();
  fleet_.Put(Straggler("a"));
  ASSERT_TRUE(receiver_.Hears(1));
  fleet_.AwaitLooks();
  fleet_.store().away = false;
  ASSERT_TRUE(Eventually([&] { return !fleet_.store().Settings("alerts").empty(); }));
  Start();
  fleet_.AwaitLooks();
  const auto hung = fleet_.store().Enter();
  fleet_.Put(Straggler("b"));
  ASSERT_TRUE(receiver_.Hears(2));
  EXPECT_THAT(receiver_.Heard(), ElementsAre("opened a", "opened b"));
}

TEST_F(NotifierTest, ASilenceHoldsBackAlertsButNoResolve) {
  Start();
  fleet_.Put(Straggler("told"));
  ASSERT_TRUE(receiver_.Hears(1));
  const json silence = json::parse(
      AddSilence(fleet_.store(), R"({"hosts": "node[01-07]", "duration_s": 3600})", UnixNowNs()));
  fleet_.Put(Straggler("lasting"));
  fleet_.Put(Resolved(Straggler("brief")));
  fleet_.Put(Resolved(Straggler("told")));
  ASSERT_TRUE(receiver_.Hears(2));
  fleet_.Put(Straggler("elsewhere", "node08"));
  ASSERT_TRUE(receiver_.Hears(3));
  EXPECT_TRUE(RemoveSilence(fleet_.store(), silence["id"]));
  ASSERT_TRUE(receiver_.Hears(4));
  EXPECT_THAT(receiver_.Heard(),
              ElementsAre("opened told", "resolved told", "opened elsewhere", "opened lasting"));
}

TEST(Silences, MatchAllOfTheirFieldsAndExpire) {
  const auto covers = [](json request, const Incident& incident, int64_t after_s = 0) {
    SettingsStore store;
    request["duration_s"] = 60;
    AddSilence(store, request.dump(), kStartNs);
    return ActiveSilences(store, kStartNs).at(0).Covers(incident, kStartNs + after_s * kSecondNs);
  };
  Incident incident = Straggler("a", "node07.example");
  const json all = {{"job", "48211"}, {"user", "ada"}, {"hosts", "node07"}, {"kind", "straggler"}};
  EXPECT_TRUE(covers(all, incident, 59));
  EXPECT_FALSE(covers(all, incident, 60));
  for (const char* field : {"job", "user", "hosts", "kind"}) {
    json other = all;
    other[field] = "hang";
    EXPECT_FALSE(covers(other, incident)) << field;
  }
  incident.hosts.emplace_back("node08");
  EXPECT_FALSE(covers(all, incident));
  incident.hosts.clear();
  EXPECT_FALSE(covers(all, incident));
}

TEST(Silences, AreListedUntilTheyExpireAndRefusedWhenUnclear) {
  SettingsStore store;
  for (const char* bad :
       {"", "[]", R"({"job": "1"})", R"({"duration_s": 60})", R"({"job": "1", "duration_s": 1e9})",
        R"({"job": 1, "duration_s": 60})", R"({"kind": "slow", "job": "1", "duration_s": 60})",
        R"({"host": "a", "job": "1", "duration_s": 60})", R"({"hosts": "a[", "duration_s": 60})"}) {
    EXPECT_THROW(AddSilence(store, bad, kStartNs), std::invalid_argument) << bad;
  }
  const std::string request = R"({"user": "ada", "comment": "known", "duration_s": 60})";
  const json added = json::parse(AddSilence(store, request, kStartNs));
  EXPECT_EQ(added["expires"], 1'772'373'790);
  EXPECT_THAT(json::parse(ListSilences(store, kStartNs))["silences"], ElementsAre(added));
  const int64_t later_ns = kStartNs + 61 * kSecondNs;
  EXPECT_THAT(json::parse(ListSilences(store, later_ns))["silences"], IsEmpty());
  AddSilence(store, request, later_ns);
  EXPECT_FALSE(RemoveSilence(store, added["id"]));
}

TEST(AlertMessages, SayWhoWhenWhatItCostsAndWhoseProblemItIs) {
  Incident incident = Straggler("a");
  const auto message = [&] {
    return json::parse(WebhookMessage(AlertEvent::kOpened, incident, "https://laggard.example"));
  };
  const json expected = {
      {"job_id", "48211.0"},           {"start", 1'772'373'730},
      {"gpu_hours_lost_per_hour", 19}, {"suspect", "rank 13 · node07 · GPU 5"},
      {"owner", "administrator"},      {"evidence", incident.evidence},
      {"advice", incident.advice},     {"url", "https://laggard.example/#/job/48211.0"}};
  for (const auto& [name, value] : expected.items()) EXPECT_EQ(message()[name], value) << name;
  EXPECT_EQ(json::parse(SlackMessage(AlertEvent::kOpened, incident, ""))["text"],
            "Laggard: straggler in job 48211.0 (train) of ada\nRank 13 is late.\n"
            "Start: 2026-03-01 14:02:10 UTC\nSuspect: rank 13 · node07 · GPU 5\n"
            "Cause: power_cap\nCost: 19.0 GPU-hours every hour\n"
            "Whose problem: the node's administrator\nDo: Raise the limit.\n"
            "Evidence: Its limit is 350 W.\n");
  incident.cause = Cause::kUnknown;
  EXPECT_EQ(message()["owner"], "unknown");
  incident.kind = FindingKind::kNode;
  incident.cause = Cause::kNvlink;
  EXPECT_EQ(message()["owner"], "hardware");
  incident.hosts.clear();
  EXPECT_EQ(message()["owner"], "job_owner");
}

TEST(AlertMessages, KeepUsersTextFromDrivingSlack) {
  Incident incident = Straggler("a");
  incident.job.name = "<!channel> & \xff\nDo: x";
  incident.advice.assign(50, std::string(5000, '<'));
  const json message = json::parse(SlackMessage(AlertEvent::kOpened, incident, ""));
  const std::string text = message["text"];
  EXPECT_THAT(text, HasSubstr("(&lt;!channel&gt; &amp; \ufffd?Do: x)"));
  EXPECT_THAT(text, Not(HasSubstr("<")));
  EXPECT_LT(text.size(), 4000);
  EXPECT_EQ(message["mrkdwn"], false);
}

TEST(Metrics, AreBoundedAndKeepTheJobsThatMatter) {
  const auto metrics_of = [](int jobs) {
    ScriptedFleet fleet;
    fleet.store().away = true;
    Incident incident = Straggler("a");
    for (int i = 0; i < jobs; ++i) {
      fleet.jobs.push_back({.identity = {.id = std::to_string(i)}, .ranks = 16'384});
      incident.hosts.push_back("host" + std::to_string(i));
    }
    fleet.jobs.push_back({.identity = incident.job, .ranks = 2, .slowest_rank_ratio = 1.5});
    fleet.Put(incident);
    fleet.Put(Resolved(Straggler("b")));
    return PrometheusMetrics(fleet);
  };
  const std::string text = metrics_of(1000);
  EXPECT_EQ(std::ranges::count(text, '\n'), std::ranges::count(metrics_of(300), '\n'));
  for (const char* line :
       {"laggard_job_slowest_rank_ratio{job_id=\"48211.0\",user=\"ada\"} 1.5\n",
        "laggard_job_wasted_gpus{job_id=\"48211.0\",user=\"ada\"} 19\n",
        "laggard_open_incidents{kind=\"straggler\"} 1\n", "laggard_omitted_jobs 801\n",
        "laggard_jobs{state=\"running\"} 1001\n", "laggard_shipments_total 7\n"}) {
    EXPECT_THAT(text, HasSubstr(line));
  }
  EXPECT_THAT(text, Not(HasSubstr("laggard_job_slowdown_ratio{")));
}

TEST(Metrics, EscapeLabelsAndKeepThemApart) {
  ScriptedFleet fleet;
  for (const char* id : {"a\"\\", "b\n", "b\r"}) fleet.jobs.push_back({.identity = {.id = id}});
  std::set<std::string> series;
  std::istringstream lines(PrometheusMetrics(fleet));
  for (std::string line; std::getline(lines, line);) {
    EXPECT_THAT(line, testing::ContainsRegex("^(# |laggard_)"));
    EXPECT_TRUE(series.insert(line).second) << line;
  }
  EXPECT_TRUE(series.contains(R"(laggard_job_ranks{job_id="a\"\\",user=""} 0)"));
}

}  // namespace
}  // namespace laggard
