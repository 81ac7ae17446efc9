// The built library, injected by the stand-in driver into jobs that run on the stand-in CUPTI.

#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "base/time.h"
#include "config/control_file.h"
#include "plugin/cupti/testing/cuda_fixture.h"
#include "plugin/cupti/testing/standin.h"
#include "plugin/testing/fake_nccl.h"

namespace laggard::test {
namespace {

using standin::Controls;
using testing::_;
using testing::AllOf;
using testing::Contains;
using testing::ContainsRegex;
using testing::Each;
using testing::ElementsAre;
using testing::EndsWith;
using testing::FieldsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::SizeIs;

constexpr int64_t kUs = kMicrosecondNs;
constexpr int64_t kForEverNs = 3600 * kSecondNs;
// The job's exit ends such a burst, so it holds exactly what the job did.
constexpr const char* kLongBurst = "LAGGARD_CUDA_BURST_MS=60000";
constexpr const char* kShortBurst = "LAGGARD_CUDA_BURST_MS=50";
constexpr const char* kEverySecond = "LAGGARD_CUDA_INTERVAL_S=1";
constexpr const char* kInstructions = "LAGGARD_CUDA_PROFILE=instructions";

void* Standin(const std::string& name) {
  return dlopen(BuiltPath("tests/standin-cuda/" + name).c_str(), RTLD_NOW | RTLD_LOCAL);
}

#define CUPTI(function) \
  reinterpret_cast<decltype(&(function))>(dlsym(Standin("libcupti.so.13"), #function))

// The process has CUPTI from the start, as with PyTorch.
Controls& Cupti() {
  static void* const controls = dlsym(Standin("libcupti.so.13"), "standin_cupti");
  return *static_cast<Controls*>(controls);
}

void Until(const std::function<bool()>& done, const std::function<void()>& work = [] {}) {
  for (; !done(); std::this_thread::sleep_for(std::chrono::milliseconds(2))) work();
}

void Start() {
  Cupti();
  ASSERT_EQ(StartGpu(), nullptr);
}

void StartInBurst() {
  Start();
  Until([] { return Cupti().launch_callbacks == standin::kLaunchCallbacks; });
}

bool ProfilerRuns() {
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    if (task.path().filename() != std::to_string(getpid())) return true;
  }
  return false;
}

size_t LineCount(const std::string& text) { return std::ranges::count(text, '\n'); }

using CudaProfiles = CudaTest;

TEST_F(CudaProfiles, PutKernelsCopiesAndGraphsUnderTheirLaunchers) {
  for (const uint32_t version : {19, CUPTI_API_VERSION}) {
    std::filesystem::remove_all(folder_);
    const std::string errors = RunJob(
        [&] {
          Cupti().version = version;
          StartInBurst();
          // They fill several buffers.
          for (int step = 0; step < 3000; ++step) {
            LoadBatch();
            for (const auto pass : {Forward, Backward}) pass(pass == Forward ? kUs : 2 * kUs);
            ReduceScatter(5 * kUs);
          }
          for (int step = 0; step < 10; ++step) ReplayGraph(7 * kUs);
          std::thread([] { Forward(9 * kUs); }).join();
          Synchronize();
        },
        {kLongBurst});
    EXPECT_EQ(errors, "");
    EXPECT_THAT(Notes(), IsEmpty());
    EXPECT_THAT(TimeOf(ContainsRegex("main;.*;ReduceScatter;c10d::ProcessGroupNCCL::reduce_scatter;"
                                     "ncclReduceScatter;[^;]*Launch;cuLaunchKernel;"
                                     "ncclDevKernel_ReduceScatter_Sum_bf16_RING\\(long\\)$")),
                FieldsAre(15000 * kUs, 3000));
    EXPECT_THAT(TimeOf(ContainsRegex("main;.*;Forward;")), FieldsAre(3000 * kUs, 3000));
    EXPECT_THAT(TimeOf(HasSubstr(";Backward;")), FieldsAre(6000 * kUs, 3000));
    EXPECT_THAT(TimeOf(EndsWith("LoadBatch;cuMemcpyHtoDAsync_v2;Memcpy HtoD")),
                FieldsAre(3000 * standin::kCopyNs, 3000));
    EXPECT_THAT(TimeOf(EndsWith(";Memset")), FieldsAre(3000 * standin::kFillNs, 3000));
    EXPECT_THAT(TimeOf(EndsWith("ReplayGraph;cuGraphLaunch;void matmul<float>(long)")),
                FieldsAre(70 * kUs, 10));
    EXPECT_EQ(TimeOf(_).count, 5 * 3000 + 2 * 10 + 1);
    const std::vector<Profile> profiles = Profiles();
    ASSERT_THAT(profiles, SizeIs(1));
    for (const StackTime& stack : profiles[0].stacks) {
      EXPECT_EQ(stack.main_thread, stack.ns != 9 * kUs);
    }
  }
}

TEST_F(CudaProfiles, HoldPythonFramesThatWereReadWithoutTheGil) {
  const CommandResult job = RunPythonJob(
      {"LAGGARD_CUDA_BURST_MS=300", kEverySecond,
       "LD_LIBRARY_PATH=" + BuiltPath("tests/standin-cuda").string(),
       "LAGGARD_CUPTI_LIBRARY=" + BuiltPath("tests/standin-cuda/libcupti.so.13").string()});
  ASSERT_EQ(job.exit_code, 0) << job.err;
  EXPECT_EQ(job.err, "");
  const GpuTime collective = TimeOf(ContainsRegex(
      "^<module>;main;train_step;reduce_scatter_tensor;.*ProcessGroupNCCL.*;ncclReduceScatter;"
      ".*;ncclDevKernel_ReduceScatter"));
  EXPECT_GT(collective.count, 0);
  EXPECT_EQ(collective.ns, collective.count * 300 * kUs);
  EXPECT_GT(TimeOf(ContainsRegex("train_step;layers;vorwärts_步;.*;Forward;")).count, 0);
  EXPECT_EQ(TimeOf(HasSubstr("PyEval")).count, 0);

  const std::string source = ReadFile(SourcePath("tests/programs/cuda_job.py"));
  const int line = 1 + LineCount(source.substr(0, source.find("gpu.ReduceScatter(")));
  EXPECT_THAT(Profiles().at(0).frames,
              Contains(FieldsAre(FrameKind::kPython, "reduce_scatter_tensor",
                                 EndsWith("cuda_job.py"), line)));
}

TEST_F(CudaProfiles, SplitAKernelAmongItsInstructionsAndStallReasons) {
  RunJob(
      [] {
        FakeNccl nccl(BuiltPath("lib/libnccl-profiler-laggard.so"), FakeNccl::kNewestAbi);
        NcclComm comm = nccl.Init();
        nccl.Enqueue(comm);
        StartInBurst();
        LoadBatch();
        Until([] { return Cupti().sampled_contexts == 1; });
        for (int step = 0; step < 5; ++step) ReduceScatter(800 * kUs);
        Synchronize();
        EndGpu();
      },
      {kLongBurst, kInstructions});
  EXPECT_THAT(Notes(), IsEmpty());
  EXPECT_THAT(TimeOf(EndsWith("RING(long);0x0010;long_scoreboard")), FieldsAre(3000 * kUs, 0));
  EXPECT_THAT(TimeOf(EndsWith("RING(long);0x01a0;barrier")), FieldsAre(1000 * kUs, 0));
  EXPECT_THAT(TimeOf(HasSubstr("ncclDevKernel")), FieldsAre(4000 * kUs, 5));

  const CommandResult flame =
      RunLaggard({"flame", folder_, "--rank", "0", "--cuda", "--format", "folded"});
  EXPECT_EQ(flame.exit_code, 0) << flame.err;
  EXPECT_THAT(flame.out,
              ContainsRegex("ProcessGroupNCCL[^\n]*;ncclReduceScatter[^\n]*;ncclDevKernel"
                            "[^;]*;0x0010;[^;]*long_scoreboard 3000\n"));
  EXPECT_THAT(flame.out, ContainsRegex("ncclDevKernel[^;]*;0x01a0;[^;]*barrier 1000\n"));
}

TEST_F(CudaProfiles, KeepKernelsWhereInstructionsCannotBeHad) {
  const std::vector<std::pair<std::function<void()>, std::string>> cases = {
      {[] { Cupti().sampling_result = CUPTI_ERROR_INSUFFICIENT_PRIVILEGES; }, "CAP_SYS_ADMIN"},
      {[] { Cupti().sampling_result = CUPTI_ERROR_HARDWARE_BUSY; }, "DCGM"},
      {[] { Cupti().version = 21; }, "CUDA 12.4 or later"}};
  for (const auto& [prepare, words] : cases) {
    std::filesystem::remove_all(folder_);
    const std::string errors = RunJob(
        [&] {
          prepare();
          Start();
          Until([&] { return !Notes().empty(); }, [] { Forward(kUs); });
        },
        {"LAGGARD_CUDA_BURST_MS=200", kEverySecond, kInstructions});
    EXPECT_THAT(Notes(), Contains(HasSubstr(words)));
    EXPECT_LE(LineCount(errors), 1) << errors;
    EXPECT_GT(TimeOf(EndsWith("matmul<float>(long)")).ns, 0);
  }
}

TEST_F(CudaProfiles, SayWhatWasDroppedAndWhatHangs) {
  RunJob(
      [] {
        StartInBurst();
        Cupti().records_to_drop = 3;
        for (int i = 0; i < 10; ++i) Forward(kUs);
        Synchronize();
        ReduceScatter(kForEverNs);
      },
      {kLongBurst});
  EXPECT_THAT(TimeOf(_), FieldsAre(7 * kUs, 7));
  EXPECT_THAT(Notes(), ElementsAre(HasSubstr("dropped 3 records"),
                                   ContainsRegex("unfinished.*ncclDevKernel_ReduceScatter")));
}

TEST_F(CudaProfiles, EndEarlyWhenBuffersPileUpBehindAHungKernel) {
  for (const uint32_t version : {24, CUPTI_API_VERSION}) {
    std::filesystem::remove_all(folder_);
    RunJob(
        [&] {
          Cupti().version = version;
          StartInBurst();
          ReduceScatter(kForEverNs);
          for (int i = 0; i < 90'000; ++i) Forward(kUs);
          Until([&] { return !Notes().empty(); });
        },
        {"LAGGARD_CUDA_BURST_MS=600000", "LAGGARD_CUDA_INTERVAL_S=600"});
    EXPECT_THAT(Notes(), Contains(HasSubstr("unfinished")));
  }
}

TEST_F(CudaProfiles, ComeInBurstsOnTheClockAndLeaveCuptiFreeBetween) {
  RunJob(
      [&] {
        Start();
        Until([&] { return Profiles().size() >= 4; }, [] { Forward(kUs); });
        Until([] { return !Cupti().subscribed && Cupti().enabled_kinds == 0; });
      },
      {kShortBurst, kEverySecond});
  std::vector<int64_t> late_ns;
  for (const Profile& profile : Profiles()) {
    EXPECT_FALSE(profile.disturbing);
    late_ns.push_back(profile.start_ns % kSecondNs);
  }
  // A busy machine may delay some, and the first comes as soon as it can.
  EXPECT_LT(*std::min_element(late_ns.begin() + 1, late_ns.end()), 100 * kMillisecondNs);
  EXPECT_GT(Profiles()[3].start_ns - Profiles()[1].start_ns, kSecondNs);
}

TEST_F(CudaProfiles, AreTakenOnRequest) {
  RunJob(
      [&] {
        Start();
        const auto work = [] { Forward(kUs); };
        Until([&] { return Profiles().size() == 1; }, work);
        const auto request = temp_.Write(std::to_string(getpid()) + ".cuda-burst", "");
        Until([&] { return Profiles().size() == 2; }, work);
        EXPECT_FALSE(std::filesystem::exists(request));
      },
      {kShortBurst, "LAGGARD_CUDA_INTERVAL_S=4000000000"});
  EXPECT_FALSE(Profiles().at(0).disturbing);
  EXPECT_TRUE(Profiles().at(1).disturbing);
}

// What torch.profiler does with CUPTI. It goes on if it cannot subscribe.
struct OtherProfiler {
  static inline std::atomic<int> kernels = 0;

  static CUptiResult Begin() {
    CUpti_SubscriberHandle handle = nullptr;
    const CUptiResult result =
        CUPTI(cuptiSubscribe)(&handle, [](auto, auto, auto, auto) {}, nullptr);
    CUPTI(cuptiActivityRegisterCallbacks)(
        [](uint8_t** buffer, size_t* bytes, size_t* /*most_records*/) {
          *buffer = static_cast<uint8_t*>(std::malloc(*bytes = 4096));
        },
        [](CUcontext, uint32_t, uint8_t* buffer, size_t, size_t valid_bytes) {
          kernels += static_cast<int>(valid_bytes / sizeof(CUpti_ActivityKernel11));
          std::free(buffer);
        });
    CUPTI(cuptiActivityEnable)(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
    return result;
  }

  static void ExpectToWork() {
    CUPTI(cuptiActivityFlushAll)(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    kernels = 0;
    for (int i = 0; i < 5; ++i) Forward(kUs);
    CUPTI(cuptiActivityFlushAll)(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    EXPECT_EQ(kernels, 5);
  }
};

TEST_F(CudaProfiles, YieldToAProfilerThatCameFirst) {
  const std::string errors = RunJob(
      [] {
        ASSERT_EQ(OtherProfiler::Begin(), CUPTI_SUCCESS);
        Start();
        Until([] { return !ProfilerRuns(); });
        OtherProfiler::ExpectToWork();
        EXPECT_EQ(Cupti().refused_subscriptions, 1);
      },
      {kShortBurst});
  EXPECT_THAT(errors, HasSubstr("torch.profiler or Nsight"));
  EXPECT_EQ(LineCount(errors), 1);
  EXPECT_THAT(Notes(), ElementsAre(HasSubstr("torch.profiler or Nsight")));
}

TEST_F(CudaProfiles, LeaveAProfilerThatBeganInABurstRunning) {
  for (const bool busy : {true, false}) {
    const std::string errors = RunJob(
        [&] {
          StartInBurst();
          if (busy) Forward(kForEverNs);
          ASSERT_EQ(OtherProfiler::Begin(), CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED);
          Until([] { return !ProfilerRuns(); });
          EXPECT_FALSE(Cupti().subscribed);
          OtherProfiler::ExpectToWork();
        },
        {"LAGGARD_CUDA_BURST_MS=1000"});
    EXPECT_THAT(errors, HasSubstr("began during a burst"));
    EXPECT_EQ(LineCount(errors), 1);
  }
}

TEST_F(CudaProfiles, TakeAnIdleJobForNoOtherProfiler) {
  const std::string errors = RunJob(
      [] {
        Start();
        Until([] { return Cupti().subscriptions >= 3; });
      },
      {kShortBurst});
  EXPECT_EQ(errors, "");
  EXPECT_THAT(Profiles(), IsEmpty());
}

TEST_F(CudaProfiles, AreOptIn) {
  for (const char* off : {"LAGGARD_CUDA_PROFILE=", "LAGGARD_ENABLE=0"}) {
    RunJob(
        [] {
          Start();
          EXPECT_FALSE(ProfilerRuns());
        },
        {off});
  }
}

TEST_F(CudaProfiles, FollowTheRules) {
  for (const bool is_on : {false, true}) {
    WriteControl(temp_.path(),
                 {temp_.path(), {{0, is_on ? "record=on cuda=kernels" : "record=on"}}});
    RunJob(
        [&] {
          Start();
          EXPECT_EQ(ProfilerRuns(), is_on);
        },
        {"LAGGARD_CUDA_PROFILE=", "LAGGARD_ENABLE=", "LAGGARD_SITE_DIR=" + temp_.path().native()});
  }
}

TEST_F(CudaProfiles, SayWhyACuptiIsUnusableAndLetTheJobRun) {
  const auto job = [] {
    Cupti().version = 140000;
    Start();
    Until([] { return !ProfilerRuns(); });
    Forward(kUs);
  };
  EXPECT_THAT(RunJob(job, {kShortBurst}), HasSubstr("API version 140000"));
  EXPECT_THAT(RunJob(job, {kShortBurst, "LAGGARD_CUPTI_LIBRARY=/no/such/libcupti.so"}),
              AllOf(HasSubstr("/no/such/libcupti.so"), HasSubstr("set LAGGARD_CUPTI_LIBRARY")));
  EXPECT_THAT(RunJob(job, {kShortBurst, "LAGGARD_CUPTI_LIBRARY=libm.so.6"}),
              HasSubstr("has no cuptiGetVersion"));
}

TEST_F(CudaProfiles, SayOnceThatTheyCannotBeWritten) {
  const std::string errors = RunJob(
      [] {
        Start();
        Until([] { return Cupti().subscriptions >= 3; }, [] { Forward(kUs); });
      },
      {kShortBurst, kEverySecond, "LAGGARD_DIR=" + temp_.Write("file", "").string()});
  EXPECT_THAT(errors, HasSubstr("cannot write CUDA profiles"));
  EXPECT_EQ(LineCount(errors), 1);
}

TEST_F(CudaProfiles, BelongToTheParentAloneAfterAFork) {
  RunJob(
      [] {
        StartInBurst();
        Forward(kUs);
        const pid_t child = fork();
        if (child == 0) std::exit(0);
        int status = -1;
        waitpid(child, &status, 0);
        EXPECT_EQ(status, 0);
        Forward(kUs);
        Synchronize();
      },
      {kLongBurst});
  EXPECT_THAT(Profiles(), SizeIs(1));
  EXPECT_THAT(TimeOf(_), FieldsAre(2 * kUs, 2));
}

TEST_F(CudaProfiles, SurviveAnExitWhileThreadsLaunch) {
  RunJob(
      [] {
        StartInBurst();
        Forward(kUs);
        Synchronize();
        for (const auto launch : {Forward, Backward, ReduceScatter}) {
          std::thread([launch] { Until([] { return false; }, [&] { launch(1); }); }).detach();
        }
      },
      {kLongBurst});
  EXPECT_GE(TimeOf(_).ns, kUs);
}

TEST(CudaLibrary, NeedsOnlyGlibcAndExportsOnlyItsEntryPoint) {
  const std::string library = BuiltPath("lib/liblaggard-cuda.so");
  std::istringstream lines(RunCommand({LAGGARD_READELF, "-W", "-d", "--dyn-syms", library}).out);
  std::vector<std::string> needed;
  std::vector<std::string> exported;
  for (std::string line; std::getline(lines, line);) {
    EXPECT_THAT(line, Not(ContainsRegex("RPATH|RUNPATH")));
    if (line.find("(NEEDED)") != std::string::npos) needed.push_back(line);
    const bool is_global = testing::Value(line, ContainsRegex(" (GLOBAL|WEAK|UNIQUE) "));
    if (is_global && line.find(" UND ") == std::string::npos) exported.push_back(line);
  }
  EXPECT_THAT(needed, Each(ContainsRegex("\\[(lib(c|m|dl|pthread|rt)\\.so|ld-linux)")));
  EXPECT_THAT(exported, ElementsAre(EndsWith(" InitializeInjection")));
}

}  // namespace
}  // namespace laggard::test
