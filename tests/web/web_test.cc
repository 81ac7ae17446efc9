// Records modelled jobs, for the scripts beside this file to look at in Chromium.

#include <gtest/gtest.h>

#include <cstdlib>
#include <thread>

#include "agent/shipper.h"
#include "recording/sample_writer.h"
#include "sim/cluster_job.h"
#include "sim/cluster_signs.h"
#include "support/command.h"
#include "support/eventually.h"
#include "support/files.h"
#include "support/served.h"

namespace laggard::test {
namespace {

using enum sim::FaultKind;

// browser.mjs has the same text.
constexpr const char* kMarkup = "</script><!--<img src=x id=injected>";

// Records one of the demo's jobs, ended, with its fault from midway.
JobIdentity RecordDemoJob(sim::FaultKind fault, int ranks, const TempDir& folder) {
  const std::vector<sim::ClusterJobSpec> demo = sim::DemoCluster();
  sim::ClusterJobSpec spec = *std::find_if(
      demo.rbegin(), demo.rend(), [&](const auto& job) { return job.model.fault.kind == fault; });
  spec.model.ranks = ranks;
  spec.model.steps = 60;
  spec.model.fault.from = 0.5;
  spec.ends = true;
  spec.began_s_ago = 600;
  sim::ClusterJob job(spec, folder.path(), sim::kJobStartNs);
  job.PlayUntil(sim::kJobStartNs);
  return spec.identity;
}

// Markup is the name of the job, of its host and of a function of its late rank.
void RecordMarkup(const TempDir& folder) {
  const sim::JobSpec spec{
      .layout = sim::Layout::kFsdp, .fault = {kLateCpu, 2, 1.6}, .layer_ms = 50};
  const auto process = [&](int rank) {
    Process named = sim::ProcessOf(spec, rank);
    named.slurm = {};
    named.job_id = named.host = kMarkup;
    return named;
  };
  std::vector<std::unique_ptr<RecordingWriter>> writers(spec.ranks);
  for (int rank = 0; rank < spec.ranks; ++rank)
    writers[rank] = std::make_unique<RecordingWriter>(folder.path(), process(rank), 1 << 20);
  Profile profile{.start_ns = INT64_MAX, .frames = {{FrameKind::kPython, kMarkup, kMarkup, 1}}};
  sim::JobRecorder recorder(spec);
  while (recorder.Advance([&](int rank, const Block& block) {
    EXPECT_FALSE(writers[rank]->Write(block));
    for (const Operation& operation : block.operations) {
      profile.start_ns = std::min(profile.start_ns, operation.enqueue_ns);
      profile.end_ns = std::max(profile.end_ns, operation.enqueue_ns);
    }
  })) {
  }
  profile.stacks = {{{0}, profile.end_ns - profile.start_ns, 1000, false, true}};
  EXPECT_FALSE(ProfileWriter(folder.path(), process(2), 1 << 20).Write(profile));
}

class WebApplication : public testing::Test {
 protected:
  void SetUp() override {
    if (RunCommand({"sh", "-c", "command -v chromium"}).exit_code != 0) {
      if (std::getenv("CI") != nullptr) FAIL() << "chromium is not installed";
      GTEST_SKIP() << "chromium is not installed";
    }
  }

  static void Browse(const std::string& script, std::vector<std::string> arguments) {
    arguments.insert(arguments.begin(), {"node", SourcePath("tests/web/" + script)});
    const CommandResult result = RunCommand(arguments);
    EXPECT_EQ(result.exit_code, 0) << result.err;
    std::fputs(result.out.c_str(), stdout);
  }

  const TempDir slow_gpu_, slow_link_, hung_, markup_, scratch_;
};

TEST_F(WebApplication, WorksAsASingleFile) {
  RecordDemoJob(kSlowGpu, 64, slow_gpu_);
  RecordDemoJob(kSlowNetworkLink, 32, slow_link_);
  RecordDemoJob(kHangAbsent, 16, hung_);

  RecordMarkup(markup_);
  Browse("single_file.mjs", {BuiltPath("bin/laggard"), scratch_.path(), slow_gpu_.path(),
                             slow_link_.path(), hung_.path(), markup_.path()});
}

TEST_F(WebApplication, WorksFromAServer) {
  const std::string token = "a-token-that-may-read";
  const std::filesystem::path tokens = scratch_.Write("tokens", "read " + token + "\n");
  permissions(tokens, std::filesystem::perms::owner_read);
  const Served server;
  const Served guarded({"--tokens", tokens});
  const JobIdentity details = RecordDemoJob(kSlowGpu, 32, slow_gpu_);
  SendFolder(slow_gpu_.path(), {server.url()}, {}, details);
  RecordMarkup(markup_);

  // The script asks for the second job once it has the fleet before it.
  const std::filesystem::path wish = scratch_.path() / "wish";
  const std::jthread sender([&](const std::stop_token& stop) {
    while (!Eventually([&] { return stop.stop_requested() || exists(wish); })) {
    }
    EXPECT_NO_THROW(SendFolder(markup_.path(), {server.url()}, {}, {.name = kMarkup}));
  });
  Browse("served.mjs", {server.url(), guarded.url(), token, wish});
}

}  // namespace
}  // namespace laggard::test
