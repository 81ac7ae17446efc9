#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdarg>
#include <fstream>
#include <nlohmann/json.hpp>
#include <set>
#include <thread>

#include "agent/run_sample.h"
#include "config/node_folder.h"
#include "recording/rank_note.h"
#include "recording/reader.h"
#include "sensors/testing/fake_node.h"
#include "sim/live_job.h"
#include "sim/nccl_standin.h"
#include "support/command.h"
#include "support/eventually.h"
#include "support/files.h"

// Few kernels that run tests have Yama, so the tracer that the plugin names is shown in a file.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" [[gnu::visibility("default")]] int prctl(int option, ...) noexcept {
  va_list rest;
  va_start(rest, option);
  const auto value = va_arg(rest, unsigned long);
  va_end(rest);
  if (const char* path = std::getenv("TRACER_FILE"); path != nullptr && option == PR_SET_PTRACER) {
    std::ofstream(path) << static_cast<pid_t>(value);
  }
  return static_cast<int>(syscall(SYS_prctl, option, value, 0, 0, 0));
}

namespace laggard::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;
using Strings = std::vector<std::string>;

// What the agents have written under a folder.
struct Sampled {
  explicit Sampled(const fs::path& folder) {
    Strings paths;
    std::error_code absent;
    for (const fs::path& path : fs::recursive_directory_iterator(folder, absent)) {
      if (path.extension() == ".laggard") paths.push_back(path);
    }
    for (const auto& source : OpenRecordings(paths).nodes) {
      hosts.push_back(source->node().host);
      Strings notes;
      for (NodeSample sample; source->Next(sample, notes);) {
        for (const Device& device : sample.devices) {
          if (device.kind == DeviceKind::kRank) rank_pids.insert(device.pid.value());
        }
        samples.push_back(sample);
      }
    }
  }

  Strings hosts;
  std::set<int64_t> rank_pids;
  std::vector<NodeSample> samples;
};

class AgentTest : public testing::Test {
 protected:
  void SetEnvironment(const Strings& more) const {
    for (const Strings* list : {&environment_, &more}) {
      for (const std::string& variable : *list) putenv(strdup(variable.c_str()));
    }
  }

  pid_t StartLaggard(Strings words, const Strings& environment = {}) {
    return children_.Start([&] {
      SetEnvironment(environment);
      words.insert(words.begin(), BuiltPath("bin/laggard"));
      std::vector<char*> arguments(words.size() + 1);
      for (size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
      execv(arguments[0], arguments.data());
    });
  }

  void BeRank(const fs::path& folder, const Strings& environment = {}) const {
    SetEnvironment({"LAGGARD_ENABLE=1", "LAGGARD_DIR=" + folder.string()});
    SetEnvironment(environment);
    sim::NcclStandIn(BuiltPath("lib/libnccl-profiler-laggard.so")).Init({.id = 1, .size = 2});
    while (true) pause();
  }
  pid_t StartRank(const fs::path& folder, const Strings& environment = {}) {
    return children_.Start([&] { BeRank(folder, environment); });
  }

  // A run whose job lasts until `End` is called with its name.
  pid_t StartRun(const std::string& name, const Strings& environment) {
    return StartLaggard(
        {"run", "--dir", runs_, "--", "sh", "-c",
         R"(until [ -e "$0" ] || [ ! -d "${0%/*}" ]; do sleep 0.05; done)", dir_.path() / name},
        environment);
  }
  void End(const std::string& name, pid_t run) const {
    dir_.Write(name, "");
    siginfo_t end{};
    ASSERT_EQ(waitid(P_PID, run, &end, WEXITED | WNOWAIT), 0);
    EXPECT_EQ(end.si_status, 0);
  }

  std::vector<Marker> Markers(MarkerKind kind) const {
    return ReadMarkers(node_dir_, nullptr, kind);
  }
  bool Has(size_t count, MarkerKind kind) const {
    return Eventually([&] { return Markers(kind).size() == count; });
  }

  // `words` must be in the report that `run` itself prints, and in the evidence against rank 2.
  void RunCpuJob(const std::string& scenario, const std::string& cause, const std::string& words) {
    const CommandResult run = RunLaggard(
        {"run", "--dir", runs_, "--", BuiltPath("tests/cpu_job"), scenario}, environment_);
    if (run.exit_code == 77 && std::getenv("CI") == nullptr) GTEST_SKIP() << run.err;
    ASSERT_EQ(run.exit_code, 0) << run.err;
    EXPECT_THAT(run.err, HasSubstr(words));
    const auto report =
        nlohmann::json::parse(RunLaggard({"analyze", "--format", "json", runs_}).out);
    Strings causes;
    for (const auto& finding : report["jobs"][0]["findings"]) {
      if (finding["kind"] == "straggler" && finding["ranks"][0]["rank"] == 2) {
        causes.push_back(finding["cause"]);
        EXPECT_THAT(finding["evidence"].dump(), HasSubstr(words));
      }
    }
    EXPECT_THAT(causes, ElementsAre(cause)) << run.err;
  }

  TempDir dir_;
  fs::path runs_ = fs::canonical(dir_.path()) / "runs";
  fs::path node_dir_ = dir_.path() / "node";
  Strings environment_ = {"LAGGARD_NODE_DIR=" + node_dir_.string(), "LAGGARD_STACKS=0"};
  sim::Children children_;
};

using AgentOnRealCores = AgentTest;

TEST_F(AgentOnRealCores, ARankThatSharesItsCoreGetsHostLoadAndTheHogsName) {
  RunCpuJob("cpu-hog", "host_load", "cpu-hog");
}

TEST_F(AgentOnRealCores, ARankUnderAQuotaGetsCpuQuota) {
  RunCpuJob("cpu-quota", "cpu_quota", "quota");
}

TEST_F(AgentTest, AStandingAgentServesTheRunsUnderItsFolderAlone) {
  FakeNode node;
  node.Advance(0);
  const pid_t early = StartRank(runs_ / "a", {"SLURMD_NODENAME=node07"});
  StartRank(runs_.string() + "-other");
  StartRank(runs_ / "shy", {"LAGGARD_AGENT=0"});
  ASSERT_TRUE(Has(2, MarkerKind::kRank));
  const pid_t agent = StartLaggard({"agent", "--dir", runs_}, node.environment());
  ASSERT_TRUE(Eventually([&] { return !Sampled(runs_ / "a").samples.empty(); }));
  const CommandResult second = RunLaggard({"agent", "--dir", runs_ / "x/.."}, environment_);
  EXPECT_EQ(second.exit_code, 2);
  EXPECT_THAT(second.err, HasSubstr("serves it already, with pid " + std::to_string(agent)));

  fs::remove_all(node_dir_);  // as systemd does at a logout
  const pid_t late = StartRank(runs_ / "b");
  ASSERT_TRUE(Has(3, MarkerKind::kRank));
  ASSERT_TRUE(Eventually([&] { return !Sampled(runs_ / "b").samples.empty(); }));
  node.gpus[1].stuck = true;
  node.Advance(0);
  kill(agent, SIGTERM);
  siginfo_t end{};
  waitid(P_PID, agent, &end, WEXITED | WNOWAIT);
  EXPECT_EQ(end.si_status, 0);

  const Sampled first(runs_ / "a");
  EXPECT_EQ(first.hosts.at(0), "node07");
  EXPECT_THAT(first.rank_pids, ElementsAre(early));
  EXPECT_THAT(Sampled(runs_ / "b").rank_pids, ElementsAre(late));
  EXPECT_THAT(Sampled(runs_ / "shy").samples, IsEmpty());
  EXPECT_THAT(Sampled(runs_.string() + "-other").samples, IsEmpty());
  EXPECT_EQ(std::ranges::count(Sampled(runs_ / "b").samples.back().devices, DeviceKind::kGpu,
                               &Device::kind),
            8);
}

TEST_F(AgentTest, TheTasksOnANodeShareOneAgentThatEndsAfterTheLast) {
  std::vector<pid_t> tasks;
  for (const std::string task : {"0", "1", "2"}) {
    tasks.push_back(StartRun(task, {"SLURM_JOB_ID=7", "SLURM_STEP_ID=1", "SLURM_STEP_NUM_TASKS=3",
                                    "SLURM_PROCID=" + task}));
  }
  ASSERT_TRUE(Has(3, MarkerKind::kRun));
  ASSERT_TRUE(Has(1, MarkerKind::kAgent));
  const pid_t agent = Markers(MarkerKind::kAgent).at(0).pid;
  EXPECT_NE(getsid(agent), getsid(0));
  EXPECT_GT(getpriority(PRIO_PROCESS, agent), 0);
  EXPECT_EQ(fs::read_symlink("/proc/" + std::to_string(agent) + "/fd/2"), "/dev/null");

  End("0", tasks[0]);
  End("1", tasks[1]);
  const fs::path folder = runs_ / "slurm-7.1";
  const pid_t rank = StartRank(folder);
  ASSERT_TRUE(Eventually([&] { return Sampled(folder).rank_pids.contains(rank); }));
  EXPECT_EQ(Markers(MarkerKind::kAgent).at(0).pid, agent);
  End("2", tasks[2]);
  const Sampled sampled(folder);
  EXPECT_THAT(sampled.hosts, SizeIs(1));
  EXPECT_GE(sampled.samples.size(), 2);
  EXPECT_TRUE(Has(0, MarkerKind::kAgent));
}

TEST_F(AgentTest, AStoppedAgentDoesNotHoldARunBack) {
  const pid_t agent = StartLaggard({"agent"});
  ASSERT_TRUE(Has(1, MarkerKind::kAgent));
  kill(agent, SIGSTOP);
  const CommandResult run =
      RunLaggard({"run", "--dir", runs_, "--", "sh", "-c",
                  R"(mkdir -p "$LAGGARD_DIR"; echo x >"$LAGGARD_DIR/x"; exit 3)"},
                 environment_);
  EXPECT_EQ(run.exit_code, 3);
  EXPECT_THAT(run.err, HasSubstr("the recordings are in"));
  EXPECT_THAT(Markers(MarkerKind::kAgent), SizeIs(1));
}

TEST_F(AgentTest, ARankLetsItsOwnAgentTraceItUnlessStacksAreOffOrUcxNeedsMore) {
  const auto settings = [&](const std::string& name, const std::string& stacks) {
    return Strings{"LAGGARD_STACKS=" + stacks, "TRACER_FILE=" + dir_.Write(name, "").string()};
  };
  const auto tracer = [&](const std::string& name) { return ReadFile(dir_.path() / name); };
  const std::string far = std::to_string(StartLaggard({"agent"}));
  ASSERT_TRUE(Has(1, MarkerKind::kAgent));
  StartRank(runs_, settings("on", "1"));
  StartRank(runs_, settings("off", "0"));
  const Strings ucx = settings("ucx", "1");
  children_.Start([&] {
    const int library = open(dir_.Write("libuct_cma.so.0", "x").c_str(), O_RDONLY);
    if (mmap(nullptr, 1, PROT_READ, MAP_PRIVATE, library, 0) != MAP_FAILED) BeRank(runs_, ucx);
  });
  ASSERT_TRUE(Has(3, MarkerKind::kRank));
  EXPECT_EQ(tracer("on"), far);
  EXPECT_EQ(tracer("off") + tracer("ucx"), "");
  const std::string near = std::to_string(StartLaggard({"agent", "--dir", runs_}));
  EXPECT_TRUE(Eventually([&] { return tracer("on") == near; }));
}

TEST_F(AgentTest, TheAgentKeepsOffARanksOnlyCore) {
  cpu_set_t all{};
  sched_getaffinity(0, sizeof all, &all);
  if (CPU_COUNT(&all) < 2) GTEST_SKIP() << "it needs two CPUs";
  const int cpu = sched_getcpu();
  cpu_set_t one{};
  CPU_SET(cpu, &one);
  sched_setaffinity(StartRank(runs_), sizeof one, &one);
  const pid_t agent = StartLaggard({"agent"});
  EXPECT_TRUE(Eventually(
      [&] { return sched_getaffinity(agent, sizeof all, &all) == 0 && !CPU_ISSET(cpu, &all); }));
}

TEST_F(AgentTest, ARankInAPidNamespaceKeepsThePidThatItRecorded) {
  if (RunCommand({"unshare", "--pid", "true"}).exit_code != 0) {
    GTEST_SKIP() << "this user may make no pid namespace";
  }
  children_.Start([&] {
    if (unshare(CLONE_NEWPID) != 0) return;
    if (fork() == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0) BeRank(runs_);
    pause();
  });
  StartLaggard({"agent"});
  ASSERT_TRUE(Eventually([&] { return !Sampled(runs_).samples.empty(); }));
  const Sampled sampled(runs_);
  EXPECT_THAT(sampled.rank_pids, ElementsAre(1));
  const std::vector<Device>& devices = sampled.samples[0].devices;
  EXPECT_EQ(std::ranges::find(devices, DeviceKind::kRank, &Device::kind)->name, "agent_test");
}

TEST_F(AgentTest, MarkersOfTheDeadAreRemovedAndFalseOnesIgnored) {
  const fs::path elsewhere = dir_.Write("elsewhere/file", "kept").parent_path();
  const fs::path dead = dir_.Write("node/rank-00000000000000aa", "/");
  const fs::path unrelated = dir_.Write("node/rank-notes.txt", "");
  fs::create_symlink(elsewhere / "file", node_dir_ / "rank-00000000000000bb");
  mkfifo((node_dir_ / "rank-00000000000000cc").c_str(), 0600);
  // The first names a folder that is another in the rank's own container.
  for (const std::string& details :
       {recording::Encode(recording::RankNote{{1, 1}, {.pid = 5}}), std::string("\xff\xff\x01")}) {
    children_.Start([&] {
      const OwnMarker marker(node_dir_, {MarkerKind::kRank, fs::canonical(elsewhere), details});
      pause();
    });
  }
  ASSERT_TRUE(Has(2, MarkerKind::kRank));
  StartLaggard({"agent"});
  StartRank(runs_);
  ASSERT_TRUE(Eventually([&] { return Sampled(runs_).samples.size() > 1; }));
  EXPECT_FALSE(fs::exists(dead));
  EXPECT_TRUE(fs::exists(unrelated));
  EXPECT_EQ(std::distance(fs::directory_iterator(elsewhere), {}), 1);
}

TEST_F(AgentTest, ANodeFolderThatIsNotTheUsersIsRefusedAndTheJobRuns) {
  fs::create_directory(dir_.path() / "target");
  if (geteuid() == 0) {
    fs::create_directory(node_dir_);
    ASSERT_EQ(chown(node_dir_.c_str(), 12345, 12345), 0);
  } else {
    fs::create_symlink(dir_.path() / "target", node_dir_);
  }
  const CommandResult agent = RunLaggard({"agent"}, environment_);
  EXPECT_EQ(agent.exit_code, 2);
  EXPECT_THAT(agent.err, HasSubstr(node_dir_.string()));
  const CommandResult run = RunLaggard({"run", "--dir", runs_, "--", "true"}, environment_);
  EXPECT_EQ(run.exit_code, 0);
  EXPECT_THAT(run.err, HasSubstr("no agent samples this node"));
  EXPECT_TRUE(fs::is_empty(node_dir_));
}

TEST_F(AgentTest, RunsFlagsReachTheJob) {
  const auto run = [&](Strings words, const std::string& variable) {
    words.insert(words.begin(), {"run", "--dir", runs_, "--no-agent"});
    words.insert(words.end(), {"--", "sh", "-c",
                               "echo $LAGGARD_AGENT $LAGGARD_NETWORK_STEPS $LAGGARD_CUDA_PROFILE "
                               "${CUDA_INJECTION64_PATH##*/}"});
    return RunLaggard(words, {environment_[0], variable});
  };
  EXPECT_EQ(run({"--network-steps"}, "A=").out, "0 1\n");
  EXPECT_EQ(run({"--cuda-profile", "kernels"}, "A=").out, "0 kernels liblaggard-cuda.so\n");
  EXPECT_EQ(run({"--cuda-profile", "off"}, "LAGGARD_CUDA_PROFILE=kernels").out, "0 off\n");
  const CommandResult taken = run({"--cuda-profile", "kernels"}, "CUDA_INJECTION64_PATH=/a/b.so");
  EXPECT_EQ(taken.out, "0 kernels b.so\n");
  EXPECT_THAT(taken.err, HasSubstr("is taken by /a/b.so"));
  EXPECT_FALSE(fs::exists(node_dir_));
}

TEST(SampleForRun, AnotherJobsRankIsANeighbourAndOneOfTheSameJobIsLeftOut) {
  const std::vector<RankProcess> ranks = {{{.pid = 7, .job_id = "a"}, 100, "/a"},
                                          {{.pid = 7, .job_id = "b"}, 101, "/b"},
                                          {{.pid = 8, .job_id = "a"}, 102, "/a2"}};
  const Gpu gpu{3};
  NodeSample sample;
  for (uint32_t i = 0; i < ranks.size(); ++i) {
    sample.devices.push_back({DeviceKind::kRank, "python", gpu, ranks[i].pid});
    for (const Metric metric :
         {Metric::kCpuTimeNs, Metric::kGpuMemoryBytes, Metric::kWorkerCount}) {
      sample.readings.push_back({i, metric, i});
    }
  }
  const NodeSample own = SampleForRun(sample, ranks[0], ranks);
  EXPECT_THAT(own.devices, ElementsAre(Device{DeviceKind::kRank, "python", gpu, 7},
                                       Device{DeviceKind::kNeighbour, "python", {}, 101},
                                       Device{DeviceKind::kNeighbour, "python", gpu, 101}));
  EXPECT_THAT(
      std::span(own.readings).subspan(3),
      ElementsAre(Reading{1, Metric::kCpuTimeNs, 1}, Reading{2, Metric::kGpuMemoryBytes, 1}));
}

}  // namespace
}  // namespace laggard::test
