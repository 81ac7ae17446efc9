// Records jobs with known causes, for sdk_client.mjs to investigate with the official MCP SDK,
// in files and on a server, and for openapi_check.mjs to read by every route.

#include <gtest/gtest.h>

#include <cstdlib>

#include "agent/shipper.h"
#include "recording/sample_writer.h"
#include "scenarios/scenario.h"
#include "sim/job_model.h"
#include "sim/recorder.h"
#include "support/command.h"
#include "support/eventually.h"
#include "support/files.h"
#include "support/served.h"

namespace laggard::test {
namespace {

using enum sim::FaultKind;

constexpr const char* kHotGpu = "GPU-0a1b2c3d";
constexpr const char* kIngestToken = "ingest-0123456789";
constexpr const char* kReadToken = "read-0123456789ab";

void RecordAs(const std::string& slurm_job, Scenario scenario, const TempDir& folder) {
  scenario.edit_process = [&](Process& process) {
    process.slurm = {.job = slurm_job, .step = "0"};
  };
  Record(scenario, folder);
}

// Rank 2 loads data while the others wait for it.
void RecordSlowLoader(const std::string& slurm_job, const TempDir& folder) {
  Scenario scenario{Fsdp(1, {kLateCpu, 2, 1.6})};
  Profile cpu{.start_ns = INT64_MAX,
              .frames = {{FrameKind::kThread, "MainThread"},
                         {FrameKind::kPython, "main", "train.py", 9},
                         {FrameKind::kPython, "load_batch", "train.py", 41},
                         {FrameKind::kPython, "forward", "model.py", 7},
                         {FrameKind::kNative, "cudaStreamSynchronize", "libcudart.so"}}};
  scenario.edit_block = [&](int, Block& block, bool) {
    for (const Operation& operation : block.operations) {
      cpu.start_ns = std::min(cpu.start_ns, operation.enqueue_ns);
      cpu.end_ns = std::max(cpu.end_ns, operation.enqueue_ns);
    }
  };
  RecordAs(slurm_job, scenario, folder);
  const auto stack = [&](std::vector<uint32_t> frames, int percent) {
    return StackTime{std::move(frames), (cpu.end_ns - cpu.start_ns) / 100 * percent,
                     static_cast<uint64_t>(20 * percent), false, true};
  };
  for (int rank = 0; rank < scenario.job.ranks; ++rank) {
    const int loading = rank == 2 ? 42 : 2;
    cpu.stacks = {stack({0, 1, 2}, loading), stack({0, 1, 3}, 50), stack({0, 1, 4}, 50 - loading)};
    Process process = sim::ProcessOf(scenario.job, rank);
    process.slurm = {.job = slurm_job, .step = "0"};
    ProfileWriter profiles(folder.path(), process, 1 << 20);
    EXPECT_FALSE(profiles.Write(cpu));
    if (rank != 2) continue;
    Profile cuda = cpu;
    cuda.kind = ProfileKind::kCuda;
    cuda.frames.back() = {FrameKind::kKernel, "void gemm<float>(float*)"};
    cuda.stacks = {stack({0, 1, 3, 4}, 50)};
    EXPECT_FALSE(profiles.Write(cuda));
  }
}

// Returns once the server has analysed all of it.
void Send(const TempDir& folder, const Served& server) {
  const std::vector<JobIdentity> jobs = SendFolder(folder.path(), {server.url()}, {kIngestToken});
  http::Client client(server.url(), {kReadToken, "", std::chrono::minutes(1)});
  const http::Request request{
      "GET", "/api/v1/jobs", {{"job", JobKey(jobs.at(0))}, {"state", "ended"}}};
  EXPECT_TRUE(Eventually([&] {
    return client.Send(request).body.find("\"key\"") != std::string::npos;
  })) << server.log();
}

void RunScript(const std::string& name, std::vector<std::string> arguments, const Served& server) {
  arguments.insert(arguments.begin(), {"node", SourcePath("tests/mcp/" + name)});
  const CommandResult result = RunCommand(
      arguments, {"LAGGARD_SERVER=" + server.url(), std::string("LAGGARD_TOKEN=") + kReadToken});
  EXPECT_EQ(result.exit_code, 0) << result.err;
  std::fputs(result.out.c_str(), stdout);
}

TEST(McpSdk, WalksFromASlowJobToItsCause) {
  const std::filesystem::path sdk = SourcePath(".tools/mcp-sdk");
  if (!exists(sdk / "node_modules/@modelcontextprotocol/sdk")) {
    if (std::getenv("CI") != nullptr) FAIL() << "the MCP SDK is not installed";
    GTEST_SKIP() << "the MCP SDK is not installed; ./dev test installs it";
  }
  const TempDir hot, repaired, bad_port, hung, slow_loader, large;
  const NodeChange overheat = On(1, [](FakeNode& node) {
    node.gpus[5].uuid = kHotGpu;
    node.gpus[5].clock_reasons = kSoftwareThermalReason;
    node.gpus[5].sm_clock_mhz = 1320;
    node.gpus[5].temperature_c = 88;
  });
  Scenario hot_gpu{Fsdp(2, {kSlowGpu, 13, 1.5}), overheat};
  hot_gpu.edit_block = [](int rank, Block& block, bool) {
    if (rank != 13) return;
    for (Communicator& communicator : block.communicators) communicator.gpu.uuid = kHotGpu;
  };
  RecordAs("101", hot_gpu, hot);
  RecordAs("102", {.job = Fsdp(2), .agents = false}, repaired);
  const NodeChange break_port =
      On(1, [](FakeNode& node) { node.ports[2].symbol_errors.per_s = 300; });
  RecordAs("103", {Fsdp(3, {kSlowNetworkLink, 8, 3, 0.4}), {}, break_port}, bad_port);
  RecordAs("104", {.job = Fsdp(1, {kHangAbsent, 3, 1, 0.5}), .agents = false}, hung);
  RecordSlowLoader("105", slow_loader);
  sim::JobSpec large_job = ThreeD({kSlowGpu, 700, 2});
  large_job.ranks = 1024;
  large_job.steps = 12;
  sim::WriteRecordings(large_job, large.path());
  const TempDir home;
  const std::string tokens = std::string("ingest ") + kIngestToken + "\nread " + kReadToken;
  const Served server({"--tokens", home.Write("tokens", tokens)});
  for (const TempDir* folder : {&hot, &repaired, &bad_port, &hung, &slow_loader})
    Send(*folder, server);
  RunScript("sdk_client.mjs",
            {sdk, BuiltPath("bin/laggard"), hot.path(), repaired.path(), bad_port.path(),
             hung.path(), slow_loader.path(), large.path()},
            server);
  RunScript("openapi_check.mjs", {sdk}, server);
}

}  // namespace
}  // namespace laggard::test
