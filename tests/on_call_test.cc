// What an engineer on call uses, against a real server: commands, webhooks and Prometheus.
#include <fcntl.h>
#include <gmock/gmock.h>
#include <pty.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <mutex>
#include <nlohmann/json.hpp>
#include <set>

#include "agent/shipper.h"
#include "base/time.h"
#include "base/unix_clock.h"
#include "http/server.h"
#include "sim/cluster_job.h"
#include "support/command.h"
#include "support/eventually.h"
#include "support/files.h"
#include "support/served.h"

namespace laggard::test {
namespace {

using nlohmann::json;
using testing::AllOf;
using testing::ContainsRegex;
using testing::EndsWith;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

// A program on a terminal of its own, which it does not outlive.
class OnTerminal {
 public:
  explicit OnTerminal(std::vector<std::string> words) {
    std::vector<char*> argv(words.size() + 1);
    std::ranges::transform(words, argv.begin(), [](std::string& word) { return word.data(); });
    const winsize size{40, 200, 0, 0};
    pid_ = forkpty(&terminal_, nullptr, nullptr, &size);
    if (pid_ < 0) throw std::runtime_error("cannot open a terminal");
    if (pid_ == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      execvp(argv[0], argv.data());
      _exit(127);
    }
    fcntl(terminal_, F_SETFL, O_NONBLOCK);
  }
  ~OnTerminal() {
    if (pid_ > 0 && kill(pid_, SIGKILL) == 0) waitpid(pid_, nullptr, 0);
    close(terminal_);
  }
  OnTerminal(const OnTerminal&) = delete;
  OnTerminal& operator=(const OnTerminal&) = delete;

  const std::string& Output() {
    std::array<char, 4096> buffer{};
    for (ssize_t size = 0; (size = read(terminal_, buffer.data(), buffer.size())) > 0;) {
      output_.append(buffer.data(), size);
    }
    return output_;
  }
  bool Shows(const std::string& text) {
    return Eventually([&] { return Output().find(text) != std::string::npos; });
  }
  bool Echoes() const {
    termios modes{};
    return tcgetattr(terminal_, &modes) == 0 && (modes.c_lflag & ECHO) != 0;
  }
  // Returns the status with which the key ends it.
  int EndWith(char key) {
    int status = -1;
    EXPECT_EQ(write(terminal_, &key, 1), 1);
    Eventually([&] {
      Output();
      if (pid_ > 0 && waitpid(pid_, &status, WNOHANG) == pid_) pid_ = 0;
      return pid_ == 0;
    });
    return status;
  }

 private:
  int terminal_ = -1;
  pid_t pid_ = 0;
  std::string output_;
};

// 100 steps of a second or more on node02 and node03. Rank 5 is slow from step 30.
sim::ClusterJobSpec SlowJob(const std::string& step = "0") {
  return {.identity = {.id = "77." + step,
                       .slurm = {.job = "77", .step = step},
                       .name = "a\x1b[2Jb",
                       .user = "ada"},
          .model = {.layout = sim::Layout::kFsdp,
                    .ranks = 16,
                    .steps = 100,
                    .fault = {sim::FaultKind::kSlowGpu, 5, 1.5, 0.3},
                    .layer_ms = 80,
                    .checkpoint = false},
          .first_host = 2,
          .began_s_ago = 300};
}

// The same job, shipped as far as its 90th second.
class RunningJob {
 public:
  explicit RunningJob(const std::string& url)
      : job_(std::in_place, SlowJob(), folder_.path(), UnixNowNs()), shipper_({.servers = {url}}) {
    job_->PlayUntil(UnixNowNs() - 210 * kSecondNs);
    std::vector<ShippedRank> ranks;
    for (const Process& process : job_->processes()) {
      ranks.push_back({{.process = process, .folder = job_->folder()}, job_->identity()});
    }
    shipper_.SetRanks(std::move(ranks));
  }

  void Finish() {
    job_->PlayUntil(UnixNowNs());
    job_.reset();
    shipper_.SetRanks({});
    EXPECT_TRUE(shipper_.Drain(std::chrono::minutes(1)));
  }

 private:
  TempDir folder_;
  std::optional<sim::ClusterJob> job_;
  Shipper shipper_;
};

class OnCall : public testing::Test {
 protected:
  CommandResult Ask(std::vector<std::string> arguments) {
    return RunLaggard(std::move(arguments), {"LAGGARD_SERVER=" + served_->url()});
  }
  std::string Out(std::vector<std::string> arguments) {
    const CommandResult result = Ask(std::move(arguments));
    EXPECT_EQ(result.exit_code, 0) << result.err;
    return result.out;
  }
  void ExpectRefusal(std::vector<std::string> arguments, const std::string& cause) {
    const CommandResult result = Ask(std::move(arguments));
    EXPECT_EQ(result.exit_code, 2);
    EXPECT_THAT(result.err, HasSubstr(cause));
  }
  void SendFinishedJob(const std::string& step) {
    const sim::ClusterJobSpec spec = SlowJob(step);
    sim::ClusterJob(spec, folder_.path() / step, UnixNowNs()).PlayUntil(UnixNowNs());
    SendFolder(folder_.path() / step, {served_->url()}, {}, spec.identity);
    ASSERT_TRUE(Eventually([&] {
      return Out({"jobs", "--state", "ended", "--job", spec.identity.id}) != "No jobs.\n";
    }));
  }

  TempDir folder_;
  std::optional<Served> served_;
};

TEST_F(OnCall, ListsJobsAndGivesTheVerdictsOfTheFiles) {
  served_.emplace();
  SendFinishedJob("0");
  SendFinishedJob("1");
  EXPECT_THAT(Out({"jobs", "--user", "ada", "--host", "node[03-09]", "--since", "1h"}),
              ContainsRegex("\n77.1 +a\\?\\[2Jb +ada +ended +16 +2 .*ank 5.*\n77.0 "));
  EXPECT_EQ(Out({"jobs", "--user", "bob"}), "No jobs.\n");
  EXPECT_EQ(json::parse(Out({"jobs", "--format", "json", "--limit", "1"}))["jobs"].size(), 1);

  for (const std::string hosts : {"node[02-03]", "node03"}) {
    const json remote =
        json::parse(Out({"analyze", "--job", "77", "--host", hosts, "--format", "json"}));
    const json local =
        json::parse(Out({"analyze", folder_.path(), "--host", hosts, "--format", "json"}));
    ASSERT_EQ(remote["jobs"].size(), 2);
    for (const char* field :
         {"/jobs/0/id", "/jobs/1/id", "/jobs/0/operations", "/jobs/0/ranks/0/rank",
          "/jobs/0/findings/0/ranks", "/jobs/0/findings/0/cause"}) {
      EXPECT_EQ(remote.at(json::json_pointer(field)), local.at(json::json_pointer(field))) << field;
    }
    EXPECT_EQ(remote["jobs"][0]["ranks"].size(), hosts == "node03" ? 8 : 16);
  }
  const CommandResult text =
      Ask({"analyze", "--server", served_->url(), "--job", "77.0", "--fail-on-findings"});
  EXPECT_EQ(text.exit_code, 1);
  EXPECT_THAT(text.out, HasSubstr("STRAGGLER  rank 5 · node02 · GPU 5"));
  EXPECT_THAT(Out({"analyze", "--job", "77.0", "--to", "10s"}), Not(HasSubstr("STRAGGLER")));

  ExpectRefusal({"analyze", "--job", "78"}, "has no job 78");
  ExpectRefusal({"analyze", "--job", "77", "--host", "node09"}, "job 77.0 on node02, node03");
  ExpectRefusal({"analyze", "--job", "77", "--communicator", "0x0"}, "nothing is in scope");
  ExpectRefusal({"analyze", "--job", "77", "--min-cost", "10"}, "need paths");
  ExpectRefusal({"analyze"}, "a path is required");
  ExpectRefusal({"jobs", "--host", "node["}, "hosts");
  EXPECT_THAT(Out({"top", folder_.path()}),
              AllOf(HasSubstr("2 jobs · 2 findings"), HasSubstr("job 77.1: ")));
}

TEST_F(OnCall, AddsListsAndRemovesSilences) {
  served_.emplace();
  const std::string added =
      Out({"silence", "--host", "node[01-02]", "--for", "2h", "--comment", "fan"});
  EXPECT_THAT(added, ContainsRegex("node\\[01-02\\] +- +fan\n"));
  EXPECT_EQ(Out({"silence"}), added);
  const std::string id = added.substr(added.find('\n') + 1, 16);
  Out({"silence", "--remove", id});
  EXPECT_EQ(Out({"silence"}), "No silences.\n");
  ExpectRefusal({"silence", "--remove", id}, "silence");
  ExpectRefusal({"silence", "--job", "77"}, "must expire");
  ExpectRefusal({"silence", "--for", "1h"}, "needs a job, a user, hosts or a kind");
}

TEST_F(OnCall, TopFollowsAServerAndGivesTheTerminalBack) {
  served_.emplace();
  const std::vector<std::string> top = {
      "env", "TERM=xterm", BuiltPath("bin/laggard"), "top", served_->url(), "--interval", "0.2"};
  OnTerminal quit(top);
  ASSERT_TRUE(quit.Shows("No jobs yet."));
  EXPECT_FALSE(quit.Echoes());
  const RunningJob job(served_->url());
  ASSERT_TRUE(quit.Shows("1 running job · 1 open incident"));
  EXPECT_THAT(Out({"top"}),
              AllOf(ContainsRegex("straggler +job 77.0: .*ank 5"), Not(HasSubstr("\x1b"))));
  EXPECT_EQ(quit.EndWith('q'), 0);

  OnTerminal interrupted(top);
  ASSERT_TRUE(interrupted.Shows("a?[2Jb"));
  served_.reset();
  EXPECT_TRUE(interrupted.Shows("OUT OF DATE"));
  EXPECT_EQ(WTERMSIG(interrupted.EndWith('\x03')), SIGINT);
  for (OnTerminal* ended : {&quit, &interrupted}) {
    EXPECT_TRUE(ended->Echoes());
    EXPECT_THAT(ended->Output(), EndsWith("\x1b[?25h\x1b[?1049l"));
  }
}

TEST_F(OnCall, AWebhookHearsOnceOfAnIncidentAndOnceOfItsEnd) {
  std::mutex mutex;
  std::vector<json> heard;
  const http::Server receiver({}, [&](const http::Request& request) {
    const std::lock_guard lock(mutex);
    heard.push_back(json::parse(request.body));
    return http::Response{};
  });
  const auto hears = [&](const char* event) {
    return Eventually([&] {
      const std::lock_guard lock(mutex);
      return !heard.empty() && heard.back()["event"] == event;
    });
  };
  served_.emplace(std::vector<std::string>{"--webhook", receiver.url() + "/hook"});
  RunningJob job(served_->url());
  ASSERT_TRUE(hears("opened"));
  ASSERT_EQ(served_->Stop(SIGTERM), 0);
  served_->Start();
  job.Finish();
  ASSERT_TRUE(hears("resolved"));
  served_.reset();
  ASSERT_EQ(heard.size(), 2);
  EXPECT_EQ(heard[0]["id"], heard[1]["id"]);
  EXPECT_EQ(heard[1]["reason"], "job_ended");
  EXPECT_EQ(heard[0]["suspect"], "rank 5 · node02 · GPU 5");
  EXPECT_GT(heard[0]["gpu_hours_lost_per_hour"], 1);
}

// The words that begin with "laggard_".
std::set<std::string> MetricNames(const std::string& text) {
  std::set<std::string> names;
  for (size_t at = 0; (at = text.find("laggard_", at)) != std::string::npos; ++at) {
    names.insert(text.substr(at, text.find_first_not_of("abcdefghijklmnopqrstuvwxyz_", at) - at));
  }
  return names;
}

TEST_F(OnCall, ARealPrometheusScrapesItAndRunsTheRulesAndTheDashboard) {
  if (RunCommand({"promtool", "--version"}).exit_code != 0) {
    if (std::getenv("CI") != nullptr) FAIL() << "prometheus is not installed";
    GTEST_SKIP() << "prometheus is not installed";
  }
  const auto expect_passes = [](const std::vector<std::string>& words,
                                const std::string& input = "") {
    const CommandResult result = RunCommand(words, {}, input);
    EXPECT_EQ(result.exit_code, 0) << result.out << result.err;
  };
  expect_passes(
      {"promtool", "test", "rules", SourcePath("deploy/prometheus/laggard.rules.test.yml")});

  served_.emplace();
  const RunningJob job(served_->url());
  const std::string rules = ReadFile(SourcePath("deploy/prometheus/laggard.rules.yml"));
  std::string config = ReadFile(SourcePath("deploy/prometheus/prometheus.yml"));
  config.replace(config.find("127.0.0.1:7433"), 14, served_->url().substr(std::strlen("http://")));
  config.replace(config.find("15s"), 3, "1s");
  folder_.Write("laggard.rules.yml", rules);
  const std::string config_file =
      folder_.Write("prometheus.yml", "global: {evaluation_interval: 1s}\n" + config);
  OnTerminal prometheus({"prometheus", "--web.listen-address=127.0.0.1:0",
                         "--config.file=" + config_file,
                         "--storage.tsdb.path=" + (folder_.path() / "data").string()});
  const std::string listening = "\"Listening on\" address=";
  ASSERT_TRUE(prometheus.Shows(listening) && prometheus.Shows("Server is ready"))
      << prometheus.Output();
  const std::string address =
      prometheus.Output().substr(prometheus.Output().find(listening) + listening.size());
  http::Client client("http://" + address.substr(0, address.find_first_of(" \r")));
  const auto has_data = [&](const std::string& query) {
    const json reply =
        json::parse(client.Send({.path = "/api/v1/query", .query = {{"query", query}}}).body);
    return !reply.at("data").at("result").empty();
  };
  ASSERT_TRUE(Eventually(
      [&] { return has_data(R"(ALERTS{alertname="LaggardSlowestRank",job_id="77.0"})"); }));
  const json dashboard = json::parse(ReadFile(SourcePath("deploy/grafana/laggard.json")));
  ASSERT_THAT(dashboard["panels"], Not(IsEmpty()));
  for (const json& panel : dashboard["panels"]) {
    for (const json& target : panel.at("targets")) {
      ASSERT_TRUE(Eventually([&] { return has_data(target.at("expr")); })) << target;
    }
  }
  const std::string metrics = http::Client(served_->url()).Send({.path = "/metrics"}).body;
  expect_passes({"promtool", "check", "metrics"}, metrics);
  EXPECT_THAT(MetricNames(rules + dashboard.dump()), testing::IsSubsetOf(MetricNames(metrics)));
}

}  // namespace
}  // namespace laggard::test
