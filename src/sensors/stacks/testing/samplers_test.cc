// The samplers on real processes, and the agent's use of them.

#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <sstream>
#include <thread>
#include <utility>

#include "agent/stack_profiler.h"
#include "agent/stack_request.h"
#include "base/time.h"
#include "base/unix_clock.h"
#include "recording/reader.h"
#include "sensors/stacks/deep_sampler.h"
#include "sensors/stacks/steady_sampler.h"
#include "sensors/stacks/testing/stack_lines.h"
#include "support/eventually.h"
#include "support/files.h"

namespace laggard::stacks {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using test::Eventually;
using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::StartsWith;

Tools BuiltTools() { return FindTools("", test::BuiltPath("tests/samplers_test")); }

class RealProcess : public testing::Test {
 protected:
  ~RealProcess() override {
    if (pid_ > 0) kill(pid_, SIGKILL);
    if (pid_ > 0) waitpid(pid_, nullptr, 0);
  }

  void Start(const char* activity, const char* python = "python3") {
    const std::string script = test::SourcePath("tests/programs/python_target.py");
    const std::string out = dir_.Write("out", "");
    pid_ = fork();
    if (pid_ == 0) {
      dup2(open(out.c_str(), O_WRONLY), STDOUT_FILENO);
      execlp(python, python, script.c_str(), dir_.path().c_str(), activity, nullptr);
      _exit(127);
    }
    ASSERT_TRUE(Eventually([&] { return fs::exists(dir_.path() / "ready"); }));
  }

  struct Counts {
    int signals = -1;
    int stops = -1;
  };
  Counts Stop() {
    dir_.Write("stop", "");
    waitpid(std::exchange(pid_, 0), nullptr, 0);
    Counts counts;
    std::istringstream(test::ReadFile(dir_.path() / "out")) >> counts.signals >> counts.stops;
    return counts;
  }

  // Samples until a line has `part`, since a busy machine may give few.
  std::vector<std::string> Until(const std::function<void()>& sample, const std::string& part) {
    const auto has_part = [&](const std::string& line) {
      return line.find(part) != std::string::npos;
    };
    for (int tries = 0; tries < 10 && std::ranges::none_of(Lines(profiles_), has_part); ++tries)
      sample();
    return Lines(profiles_);
  }

  void SampleSteadily(SteadySampler& sampler, std::chrono::milliseconds length = 1s) {
    SteadySampler::Stretch stretch = sampler.Begin(100, 1s, true);
    std::this_thread::sleep_for(length);
    stretch.End();
    profiles_.push_back(sampler.Collect(std::move(stretch)));
  }

  DeepSampler Deep(const Tools& tools = BuiltTools()) {
    return {Target(pid_), pid_, tools, [this](const Profile& one) { profiles_.push_back(one); },
            [] { return false; }};
  }

  test::TempDir dir_;
  pid_t pid_ = 0;
  std::vector<Profile> profiles_;
};

TEST_F(RealProcess, SteadySamplingShowsAllThreadsOnAndOffTheCpu) {
  Start("mixed");
  SteadySampler sampler(Target(pid_), pid_, BuiltTools());
  for (const char* part : {"spin on", "nap off", "idle;wait;wait off"})
    EXPECT_THAT(Until([&] { SampleSteadily(sampler); }, part), Contains(HasSubstr(part)));
  EXPECT_THAT(Lines(profiles_), Contains("main;<module>;main;spin on"));
  EXPECT_THAT(Lines(profiles_), Contains(AllOf(StartsWith("other"), HasSubstr("idle"))));
  EXPECT_FALSE(profiles_.back().disturbing);
}

// A process has one tracer at most, so while this test holds that place no sampler can stop it.
TEST_F(RealProcess, SteadySamplingAndGlancesNeedNoTracingStop) {
  Start("spin");
  ASSERT_EQ(ptrace(PTRACE_SEIZE, pid_, nullptr, nullptr), 0);
  SteadySampler sampler(Target(pid_), pid_, BuiltTools());
  EXPECT_THAT(Until([&] { SampleSteadily(sampler); }, "spin"), Contains(HasSubstr("spin")));
  Deep().Dump(/*native=*/false);
  EXPECT_THAT(Lines({profiles_.back()}), ElementsAre(StartsWith("main;<module>;main")));
  Deep().Burst(1s);
  EXPECT_THAT(profiles_.back().notes, ElementsAre(HasSubstr("already traced by samplers_test")));
  EXPECT_FALSE(profiles_.back().disturbing);
}

// Each stop is a voluntary context switch. A page fault can be one too, but not at every sample.
TEST_F(RealProcess, SteadySamplingNeverStopsItAndABurstDoes) {
  const auto samples = [&] {
    uint64_t count = 0;
    for (const Profile& profile : profiles_) {
      for (const StackTime& stack : profile.stacks) count += stack.count;
    }
    return count;
  };
  Start("spin");
  SteadySampler sampler(Target(pid_), pid_, BuiltTools());
  for (int tries = 0; tries < 20 && samples() < 50; ++tries) SampleSteadily(sampler);
  ASSERT_GE(samples(), 50);
  EXPECT_LT(Stop().stops, 5);

  profiles_.clear();
  for (const char* mark : {"ready", "stop"}) fs::remove(dir_.path() / mark);
  Start("spin");
  for (int tries = 0; tries < 20 && samples() < 20; ++tries) Deep().Burst(1s);
  EXPECT_GE(Stop().stops, 5);
}

TEST_F(RealProcess, ABurstShowsTheCollectorUnderItsCaller) {
  Start("collect");
  EXPECT_THAT(
      Until([&] { Deep().Burst(1s); }, "main;collect;"),
      Contains(AllOf(StartsWith("main;<module>;main;collect;"), HasSubstr("gc_collect_main"))));
  EXPECT_THAT(profiles_.front().stacks, IsEmpty());
  for (const Profile& profile : profiles_) {
    EXPECT_TRUE(profile.disturbing);
    EXPECT_EQ(profile.kind, ProfileKind::kCpuBurst);
  }
}

TEST_F(RealProcess, ABurstShowsTheCollectorOfAStrippedPython) {
  const char* python = "/usr/bin/python3";
  const std::string binary = fs::exists(python) ? test::ReadFile(python) : "";
  if (binary.find(".symtab") != std::string::npos || binary.find("gc__done") == std::string::npos) {
    const char* lack = "the system has no stripped Python with tracing probes, such as Debian's";
    if (std::getenv("CI") != nullptr) FAIL() << lack;
    GTEST_SKIP() << lack;
  }
  Start("collect", python);
  EXPECT_THAT(Until([&] { Deep().Burst(1s); }, "main;collect;"),
              Contains(AllOf(HasSubstr("main;collect;"), HasSubstr("gc_collect_main"))));
}

TEST_F(RealProcess, ADumpJoinsPythonAndNativeFrames) {
  Start("mixed");
  EXPECT_THAT(Until([&] { Deep().Dump(/*native=*/true); }, "PyThread_acquire_lock"),
              Contains(AllOf(StartsWith("other;_bootstrap;"), HasSubstr(";idle;wait;wait;"),
                             HasSubstr("PyThread_acquire_lock"), Not(HasSubstr("EvalFrame")))));
  EXPECT_EQ(profiles_.back().kind, ProfileKind::kHang);
  EXPECT_EQ(profiles_.back().stacks.size(), 2);
}

// Real-time signals are queued, so each one sent must be caught.
TEST_F(RealProcess, NoSignalIsLostAndItRunsOnWheneverTheSamplerIsKilled) {
  Start("signals");
  std::atomic<bool> done = false;
  int sent = 0;
  std::thread sender([&] {
    for (; !done; std::this_thread::sleep_for(100us))
      sent += sigqueue(pid_, SIGRTMIN, {}) == 0 ? 1 : 0;
  });
  Deep().Burst(1s);
  for (int life_ms = 20; life_ms < 60; ++life_ms) {
    const ToolProcess killed({BuiltTools().unwinder, std::to_string(pid_), "100000", "5"}, 10s);
    std::this_thread::sleep_for(std::chrono::milliseconds(life_ms));
  }
  done = true;
  sender.join();
  EXPECT_TRUE(
      Eventually([&] { return std::cmp_equal(fs::file_size(dir_.path() / "caught"), sent); }));
  const Counts counts = Stop();
  EXPECT_EQ(counts.signals, sent);
  EXPECT_GT(counts.stops, 0);
}

TEST_F(RealProcess, ASamplerThatIsFrozenWhileItHoldsTheRankLetsGoInTime) {
  Start("spin");
  const Target target(pid_);
  std::thread burst([&] { Deep().Burst(2s); });
  const auto tracer = [&] {
    const std::string status = test::ReadFile("/proc/" + std::to_string(pid_) + "/status");
    return std::stoi(status.substr(status.find("TracerPid:") + 10));
  };
  bool frozen = false;
  for (const auto end = ToolProcess::Clock::now() + 2s;
       !frozen && ToolProcess::Clock::now() < end;) {
    const pid_t holder = tracer();
    if (holder == 0 || kill(holder, SIGSTOP) != 0) continue;
    std::this_thread::sleep_for(20ms);
    frozen = target.Thread(pid_)->state == 't';
    if (!frozen) kill(holder, SIGCONT);
  }
  burst.join();
  if (frozen) {
    EXPECT_THAT(profiles_.back().notes, ElementsAre(HasSubstr("did not end in time")));
  }
  EXPECT_EQ(tracer(), 0);
  EXPECT_EQ(Stop().signals, 0);
}

TEST_F(RealProcess, ASamplerEndsWithTheThreadThatStartedIt) {
  Start("spin");
  std::optional<ToolProcess> tool;
  std::thread([&] {
    tool.emplace(std::vector<std::string>{BuiltTools().py_spy, "record", "--nonblocking", "-f",
                                          "raw", "-o", kToolResultPath, "-p", std::to_string(pid_)},
                 300s);
    EXPECT_FALSE(tool->AwaitEnd(ToolProcess::Clock::now() + 300ms));
  }).join();
  EXPECT_TRUE(tool->AwaitEnd(ToolProcess::Clock::now() + 60s));
}

TEST_F(RealProcess, APySpyThatIsMissingOrFailsLeavesANote) {
  Start("spin");
  const fs::path old = dir_.Write(
      "old", "#!/bin/sh\necho 'Error: Unsupported version of Python: 3.99' >&2; exit 1\n");
  fs::permissions(old, fs::perms::owner_all);
  const auto note = [&](const std::string& py_spy) {
    SteadySampler sampler(Target(pid_), pid_, {py_spy});
    return Eventually([&] {
      SampleSteadily(sampler, 200ms);
      return !profiles_.back().notes.empty();
    })
               ? profiles_.back().notes.front()
               : "";
  };
  EXPECT_THAT(note(""), HasSubstr("pip install py-spy"));
  EXPECT_THAT(note(dir_.path() / "none"), HasSubstr("No such file"));
  EXPECT_THAT(note(old), AllOf(HasSubstr("Python: 3.99"), HasSubstr("knows this Python")));
}

// A filter binds only the thread that sets it, and that thread's children.
TEST_F(RealProcess, ASeccompFilterLeavesANote) {
  Start("spin");
  const auto notes_without = [&](uint32_t call) {
    std::thread([&] {
      std::array<sock_filter, 4> rules = {
          {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
           BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
           BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
           BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
      const sock_fprog filter{rules.size(), rules.data()};
      EXPECT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
      EXPECT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), 0);
      Deep().Dump(/*native=*/true);
    }).join();
    return profiles_.back().notes;
  };
  EXPECT_THAT(notes_without(SYS_process_vm_readv), ElementsAre(HasSubstr("seccomp")));
  EXPECT_THAT(notes_without(SYS_ptrace), ElementsAre(HasSubstr("--cap-add SYS_PTRACE")));
  EXPECT_THAT(Lines({profiles_.back()}), ElementsAre(StartsWith("main;<module>;main")));
}

TEST_F(RealProcess, AProgramWithoutPythonGetsANoteAndNativeBursts) {
  pid_ = fork();
  if (pid_ == 0) {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    mkdir((dir_.path() / "ready").c_str(), 0700);
    for (alarm(300);;) pause();
  }
  ASSERT_TRUE(Eventually([&] { return fs::exists(dir_.path() / "ready"); }));
  EXPECT_THAT(WhyNoPythonStacks(Target(pid_), BuiltTools()), HasSubstr("not in Python"));
  EXPECT_THAT(Until([&] { Deep().Burst(1s); }, " off"),
              Contains(AllOf(StartsWith("main;"), HasSubstr("NativeBursts_Test::TestBody;"),
                             HasSubstr("pause off"))));
}

TEST_F(RealProcess, TheAgentBurstsOnlyTheRanksAskedForAndFlushesAtItsEnd) {
  Start("mixed");
  Options options = ReadOptions([](const char*) { return nullptr; });
  options.node_dir = dir_.path();
  options.stacks_hz = 25;
  options.cuda_profile = "kernels";
  // The same process stands for two ranks, in containers of their own.
  const fs::path folder = dir_.path() / "run";
  const std::vector<RankProcess> ranks = {{{.host = "a", .pid = 1}, pid_, folder},
                                          {{.host = "a", .pid = 2}, pid_, folder}};
  fs::create_directory(folder);
  ASSERT_TRUE(WriteStackRequest(folder, {1, StackRequest::Kind::kBurst, {{"a", 1}, {"b", 2}}}));
  const auto read = [&](int64_t pid, ProfileKind kind) {
    std::vector<Profile> found;
    for (const auto& source : RecordingFollower(folder).Poll().profiles) {
      for (Profile profile; source->Next(profile);) {
        if (source->process().pid == pid && profile.kind == kind && !profile.stacks.empty())
          found.push_back(profile);
      }
    }
    return found;
  };
  StackProfiler profiler(options);
  ASSERT_TRUE(Eventually([&] {
    profiler.Tick(ranks);
    return !read(1, ProfileKind::kCpuBurst).empty() && !read(2, ProfileKind::kCpu).empty();
  }));
  std::this_thread::sleep_for(1s);
  const int64_t finish_ns = UnixNowNs();
  profiler.Tick({&ranks[1], 1});
  EXPECT_TRUE(Eventually([&] { return !profiler.IsWritingLastStretches(); }));
  EXPECT_GT(read(1, ProfileKind::kCpu).back().end_ns, finish_ns - kSecondNs);
  profiler.Finish();
  EXPECT_GT(read(2, ProfileKind::kCpu).back().end_ns, finish_ns - kSecondNs);
  EXPECT_EQ(read(1, ProfileKind::kCpuBurst).size(), 1);
  EXPECT_THAT(read(2, ProfileKind::kCpuBurst), IsEmpty());
  EXPECT_TRUE(fs::exists(dir_.path() / "1.cuda-burst"));
  EXPECT_FALSE(fs::exists(dir_.path() / "2.cuda-burst"));
}

}  // namespace
}  // namespace laggard::stacks
