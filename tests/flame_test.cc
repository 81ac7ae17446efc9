#include <gmock/gmock.h>

#include <cstdlib>
#include <map>
#include <nlohmann/json.hpp>
#include <sstream>

#include "support/command.h"
#include "support/files.h"
#include "support/profiler_samples.h"

namespace laggard::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::Pair;
using testing::StartsWith;

using Stacks = std::map<std::string, int64_t>;

constexpr int kMainThread = 4242;

#define REQUIRE_PROGRAM(name)                                           \
  if (RunCommand({"sh", "-c", "command -v " name}).exit_code != 0) {    \
    if (std::getenv("CI") != nullptr) FAIL() << name " is not on PATH"; \
    GTEST_SKIP() << name " is not on PATH";                             \
  }

CommandResult Flame(const std::string& path, std::vector<std::string> flags) {
  flags.insert(flags.begin(), {"flame", path});
  return RunLaggard(flags);
}

Stacks Folded(const std::string& path, std::vector<std::string> flags) {
  flags.insert(flags.end(), {"--format", "folded"});
  const CommandResult result = Flame(path, flags);
  EXPECT_EQ(result.exit_code, 0) << result.err;
  Stacks stacks;
  std::istringstream lines(result.out);
  for (std::string line; std::getline(lines, line);)
    stacks[line.substr(0, line.rfind(' '))] += std::stoll(line.substr(line.rfind(' ')));
  return stacks;
}

int64_t Sum(const Stacks& stacks, std::string_view part = "") {
  int64_t sum = 0;
  for (const auto& [stack, us] : stacks) sum += stack.find(part) != std::string::npos ? us : 0;
  return sum;
}

std::string OnCpu(std::string_view category, std::string_view name, double start_us,
                  double duration_us, int correlation = 0, int thread = kMainThread) {
  return TraceEvent(category, name, 1e6 + start_us, duration_us,
                    "\"correlation\": " + std::to_string(correlation), thread);
}

std::string OnGpu(std::string_view name, double start_us, double duration_us, int correlation,
                  std::string_view category = "kernel") {
  return TraceEvent(category, name, 1e6 + start_us, duration_us,
                    R"("stream": 7, "correlation": )" + std::to_string(correlation));
}

// Two ranks and one AllReduce, before which rank 1 spends 80 ms more in `function`.
void WritePair(const TempDir& folder, const std::string& function = "load") {
  for (const int rank : {0, 1}) {
    const double ready_us = rank == 1 ? 90'000 : 10'000;
    folder.Write("rank" + std::to_string(rank) + ".json",
                 TraceFile(rank, 2,
                           {OnCpu("python_function", "train.py(9): main", 0, 100'000),
                            OnCpu("python_function", "train.py(41): " + function, 0, ready_us),
                            OnGpu("ncclDevKernel_AllReduce", ready_us, 100'000 - ready_us, 1)}));
  }
}

TEST(Flame, NestsCpuEventsAsSelfTime) {
  const TempDir folder;
  // The annotation begins in one call and outlasts it.
  folder.Write(
      "trace.json",
      TraceFile(0, 1,
                {OnCpu("cpu_op", "aten::mm", 40, 30), OnCpu("cuda_runtime", "cudaMalloc", 50, 5),
                 OnCpu("python_function", "a/train.py(9): main", 0, 100),
                 OnCpu("python_function", "<built-in method go of X object at 0x7f>", 10, 10),
                 OnCpu("user_annotation", "ProfilerStep#3", 15, 65)}));
  const std::string main = "main thread;main (train.py:9)";
  EXPECT_EQ(Folded(folder.path(), {"--rank", "0"}),
            (Stacks{{main, 30},
                    {main + ";<built-in method go of X object>", 5},
                    {main + ";<built-in method go of X object>;ProfilerStep", 5},
                    {main + ";ProfilerStep", 30},
                    {main + ";ProfilerStep;aten::mm", 25},
                    {main + ";ProfilerStep;aten::mm;cudaMalloc", 5}}));
}

TEST(Flame, PutsGpuWorkUnderItsLauncher) {
  const TempDir folder;
  folder.Write("trace.json", TraceFile(0, 1,
                                       {OnCpu("python_function", "train.py(9): main", 0, 100),
                                        OnCpu("cuda_runtime", "cudaGraphLaunch", 10, 5, 1),
                                        OnCpu("cuda_runtime", "cudaMemcpyAsync", 20, 5, 2),
                                        OnCpu("cpu_op", "MmBackward0", 30, 10, 0, 9),
                                        OnCpu("cuda_runtime", "hipLaunchKernel", 40, 0, 3, 9),
                                        OnGpu("a", 200, 20'000, 1), OnGpu("b;\\n 2", 300, 2, 1),
                                        OnGpu("Memcpy HtoD", 400, 3, 2, "gpu_memcpy"),
                                        OnGpu("gemm", 500, 4, 3), OnGpu("early", 0, 5, 77),
                                        OnGpu("label", 0, 900, 1, "gpu_user_annotation")}));
  EXPECT_EQ(Folded(folder.path(), {"--cuda"}),
            (Stacks{{"main thread;main (train.py:9);cudaGraphLaunch;a", 20'000},
                    {"main thread;main (train.py:9);cudaGraphLaunch;b,?_2", 2},
                    {"main thread;main (train.py:9);cudaMemcpyAsync;[copy] Memcpy HtoD", 3},
                    {"other thread;MmBackward0;hipLaunchKernel;gemm", 4},
                    {"[launch not in the trace];early", 5}}));
}

TEST(Flame, TellsTheRanksOfAMergedFileApart) {
  std::vector<std::string> events;
  for (const int rank : {0, 1}) {
    const std::string arguments = R"("correlation": 1, "rank": )" + std::to_string(rank);
    events.push_back(TraceEvent("cuda_runtime", "hipLaunchKernel", 10, 1, arguments));
    events.push_back(TraceEvent("kernel", "ncclDevKernel_Generic", 20, 30 + rank, arguments));
  }
  const TempDir folder;
  EXPECT_EQ(Folded(folder.Write("trace.json", TraceFile(0, 2, events)), {"--cuda", "--rank", "1"}),
            (Stacks{{"main thread;hipLaunchKernel;ncclDevKernel_Generic", 31}}));
}

TEST(Flame, RoundingLosesNoTime) {
  std::vector<std::string> events;
  for (int i = 1; i <= 100; ++i) {
    events.push_back(OnCpu("cuda_runtime", "launch" + std::to_string(i), i * 10, 1, i));
    events.push_back(OnGpu("kernel", i * 10, 0.4, i));
    events.push_back(OnGpu("Memset", i * 10, 0.7, i, "gpu_memset"));
  }
  const TempDir folder;
  const Stacks stacks = Folded(folder.Write("trace.json", TraceFile(0, 1, events)), {"--cuda"});
  EXPECT_EQ(Sum(stacks, ";kernel"), 40);
  EXPECT_EQ(Sum(stacks, ";[copy]"), 70);
}

TEST(Flame, TakesAPeriodAndComparesWithPeers) {
  const TempDir folder;
  WritePair(folder);
  // The job starts with rank 0's AllReduce, 10 ms into the traces.
  EXPECT_THAT(
      Folded(folder.path(), {"--rank", "1", "--from", "50ms", "--to", "85ms"}),
      ElementsAre(Pair("main thread;main (train.py:9)", 5'000), Pair(HasSubstr("load"), 30'000)));
  EXPECT_EQ(Flame(folder.path(), {"--rank", "1", "--vs", "peers", "--format", "folded"}).out,
            "main thread;main (train.py:9) 90000 10000\n"
            "main thread;main (train.py:9);load (train.py:41) 10000 90000\n");
}

TEST(Flame, SaysWhatIsMissingAndHowToGetIt) {
  const TempDir folder;
  WritePair(folder);
  const std::string trace = folder.path() / "rank0.json";
  const std::string before = ReadFile(trace);
  for (const auto& [flags, message] : std::vector<std::pair<std::vector<std::string>, std::string>>{
           {{}, "choose a rank with --rank; the input has profiles of ranks 0, 1"},
           {{"--rank", "5"}, "--rank 5: the input has no such rank"},
           {{"--rank", "x"}, "--rank x: expected"},
           {{"--rank", "0", "--native"}, "rank 0 has no native stacks; they are taken under"},
           {{"--rank", "0", "--from", "1h"}, "rank 0 has no CPU profile in that period"},
           {{"--finding", "9"}, "--finding 9: the job has"},
           {{"--finding", "1", "--to", "1s"}, "cannot go with --from or --to"},
           {{"--job", "other"}, "--job other: no such job; the input holds trace-"},
           {{"--rank", "0", "--output", trace}, "choose another --output"}}) {
    const CommandResult result = Flame(folder.path(), flags);
    EXPECT_EQ(result.exit_code, 2) << message;
    EXPECT_THAT(result.err, HasSubstr(message));
    EXPECT_EQ(result.out, "");
  }
  EXPECT_EQ(ReadFile(trace), before);
  EXPECT_THAT(Flame(trace, {"--vs", "peers"}).err,
              HasSubstr("no other rank in the role of rank 0"));
  EXPECT_THAT(Flame(folder.Write("log/a.log", InspectorSample{}.Line()), {"--cuda"}).err,
              HasSubstr("no profiles; run the job with LAGGARD_CUDA_PROFILE=kernels"));
}

TEST(Flame, OpensInPprof) {
  REQUIRE_PROGRAM("go");
  const TempDir folder;
  WritePair(folder);
  const TempDir out;
  const std::string file = out.path() / "flame.pb.gz";
  const auto top = [&](std::vector<std::string> flags) {
    flags.insert(flags.end(), {"--rank", "1", "--format", "pprof", "--output", file});
    EXPECT_EQ(Flame(folder.path(), flags).exit_code, 0);
    const CommandResult result = RunCommand({"go", "tool", "pprof", "-top", "-lines", file},
                                            {"GOTOOLCHAIN=local", "GOPROXY=off"});
    EXPECT_EQ(result.exit_code, 0) << result.err;
    return result.out;
  };
  EXPECT_THAT(top({}), AllOf(HasSubstr("of 100ms total"),
                             testing::ContainsRegex("90ms[^\n]*load train.py:41")));
  EXPECT_THAT(top({"--vs", "peers"}),
              AllOf(HasSubstr("Type: excess"), testing::ContainsRegex(" 80ms[^\n]*load"),
                    testing::ContainsRegex("-80ms[^\n]*main train.py:9")));
}

// Uses the page as a person would, and writes down what it shows.
constexpr std::string_view kVisitor = R"js(<script>{
  const get = (id) => document.getElementById(id);
  const press = (key) => document.activeElement.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
  const last = () => get("graph").lastChild;
  const seen = [`width ${last().style.width}`];
  last().dispatchEvent(new MouseEvent("mousemove", {bubbles: true}));
  seen.push(`tip ${get("tip").children[2].textContent}`);
  press("/");
  document.activeElement.value = "ONERROR";
  document.activeElement.dispatchEvent(new Event("input"));
  seen.push(`found ${get("matches").textContent}`);
  ["Escape", "ArrowDown", "ArrowDown", "ArrowDown", "Enter"].forEach(press);
  seen.push(`zoomed ${last().style.width}`, `images ${document.images.length}`);
  document.body.append(seen.join("|"));
}</script>)js";

TEST(Flame, ThePageWorksInABrowserAndNamesStayText) {
  REQUIRE_PROGRAM("chromium");
  const TempDir folder;
  WritePair(folder, "</script><img src=x onerror=document.body.remove()><!--<script>{data}\xff");
  const CommandResult page = Flame(folder.path(), {"--rank", "1", "--vs", "peers"});
  ASSERT_THAT(page.out, StartsWith("<!doctype html>"));
  const std::string file = folder.Write("page.html", page.out + std::string(kVisitor));
  const CommandResult browser = RunCommand(
      {"chromium", "--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage",
       "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND",
       "--user-data-dir=" + (folder.path() / "browser").string(), "--dump-dom", "file://" + file});
  ASSERT_EQ(browser.exit_code, 0) << browser.err;
  const std::string body = browser.out.substr(browser.out.find("</head>"));
  EXPECT_THAT(body, HasSubstr("&lt;/script&gt;&lt;img src=x onerror="));
  EXPECT_THAT(body, HasSubstr("width 90%|tip 90.0 ms, 90.0% of all; 90.0 ms its own|found 90.0 ms, "
                              "90.0% of all|zoomed 100%|images 0"));
}

TEST(Flame, RealTracesNameTheSlowFunction) {
  SKIP_WITHOUT_SHARED("torch-samples");
  const std::string late = SharedPath("torch-samples/late_rank/kineto");
  const nlohmann::json finding = nlohmann::json::parse(
      RunLaggard({"analyze", "--format", "json", late}).out)["jobs"][0]["findings"][0];
  EXPECT_THAT(finding["evidence"].dump(),
              testing::ContainsRegex(
                  "Rank 2 spends 1[23]. ms a step more than its peers in slow_tokenize_batch"));
  const Stacks stacks = Folded(late, {"--finding", "1"});
  EXPECT_GT(Sum(stacks, "slow_tokenize_batch"), Sum(stacks, "main thread") * 2 / 3);
  EXPECT_THAT(RunLaggard({"analyze", SharedPath("torch-samples/healthy/kineto")}).out,
              AllOf(HasSubstr("NOTHING FOUND"), Not(HasSubstr("than its peers"))));
}

// The expected figures are sums of the files' own `dur` fields.
TEST(Flame, RealTracesAddUpToTheirKernelTime) {
  SKIP_WITHOUT_SHARED("real-data/kineto");
  const Stacks megatron =
      Folded(SharedPath("real-data/kineto/astra-sim-megatron-tp8"), {"--rank", "0", "--cuda"});
  EXPECT_EQ(Sum(megatron) - Sum(megatron, ";[copy]"), 372'581);
  EXPECT_EQ(
      Sum(megatron,
          "c10d::allreduce_;record_param_comms;nccl:all_reduce;cudaLaunchKernelExC;ncclDevKernel"),
      241'191);
  const Stacks amd =
      Folded(SharedPath("real-data/kineto/amd-merged-4-ranks/merged_all_events.json.gz"),
             {"--rank", "1", "--cuda"});
  EXPECT_NEAR(Sum(amd) - Sum(amd, ";[copy]"), 90'696.309, 1);
  EXPECT_NEAR(Sum(amd, ";hipExtLaunchKernel;ncclDevKernel"), 46'984.875, 1);
  EXPECT_EQ(Sum(amd, "[launch not in the trace]"), 0);
}

}  // namespace
}  // namespace laggard::test
