#include "scenarios/scenario.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <numeric>
#include <utility>

#include "recording/sample_writer.h"
#include "recording/writer.h"
#include "sim/recorder.h"
#include "sim/truth.h"
#include "support/command.h"
#include "support/files.h"

namespace laggard::test {
namespace {

struct Span {
  int64_t first_ns = INT64_MAX;
  int64_t last_ns = 0;
};

Span WriteOperations(const Scenario& scenario, const std::string& folder, int64_t onset_ns) {
  Span span;
  std::map<int, RecordingWriter> writers;
  sim::JobRecorder recorder(scenario.job);
  const sim::JobRecorder::Sink write = [&](int rank, Block block) {
    Process process = sim::ProcessOf(scenario.job, rank);
    process.nccl_version = "2.30.7";
    if (scenario.edit_process) scenario.edit_process(process);
    if (!block.operations.empty())
      span.first_ns = std::min(span.first_ns, block.operations.front().enqueue_ns);
    const int64_t now_ns = block.life ? block.life->host_ns : 0;
    span.last_ns = std::max(span.last_ns, now_ns);
    if (scenario.edit_block) scenario.edit_block(rank, block, now_ns > onset_ns + kSecondNs / 2);
    EXPECT_FALSE(writers.try_emplace(rank, folder, process).first->second.Write(block));
  };
  while (recorder.Advance(write)) {
  }
  return span;
}

void WriteReadings(const Scenario& scenario, const std::string& folder, int host, const Span& span,
                   int64_t onset_ns) {
  const std::string name = sim::HostName(host);
  FakeNode node(name, *sim::ProcessOf(scenario.job, host * sim::kGpusPerHost).pid);
  node.now_ns = span.first_ns;
  if (scenario.from_start) scenario.from_start(node, host);
  node.Advance(0);
  NodeSensors sensors(node.sensor_options());
  NodeWriter writer(folder, name, RecordingWriter::kNoLimit);
  for (bool begun = false, last = false; !last;) {
    last = node.now_ns >= span.last_ns;
    EXPECT_FALSE(writer.Write(sensors.Sample(node.now_ns, node.watched_ranks(), last)));
    if (node.now_ns + kSecondNs > onset_ns && !std::exchange(begun, true) && scenario.at_onset)
      scenario.at_onset(node, host);
    // A hang lasts two minutes, in which nothing more happens.
    node.Advance(node.now_ns > onset_ns + 20 * kSecondNs ? 10 : 1);
  }
}

}  // namespace

sim::JobSpec Fsdp(int hosts, sim::Fault fault) {
  return {.layout = sim::Layout::kFsdp,
          .ranks = hosts * sim::kGpusPerHost,
          .fault = fault,
          .layers = 2,
          .layer_ms = 70,
          .layer_bytes = 512 << 20,
          .launch_share = 0.05,
          .checkpoint = false};
}

sim::JobSpec ThreeD(sim::Fault fault) {
  return {.layout = sim::Layout::kThreeD,
          .ranks = 32,
          .group_size = 4,
          .steps = 30,
          .fault = fault,
          .layers = 1,
          .micro_batches = 4,
          .layer_ms = 36,
          .layer_bytes = 384 << 20,
          .activation_bytes = 96 << 20,
          .checkpoint = false};
}

NodeChange On(int host, std::function<void(FakeNode&)> change) {
  return [host, change = std::move(change)](FakeNode& node, int each) {
    if (each == host) change(node);
  };
}

NodeChange OnAll(std::function<void(FakeNode&)> change) {
  return [change = std::move(change)](FakeNode& node, int) { change(node); };
}

void Throttle(FakeGpu& gpu, uint64_t reasons, int mhz) {
  gpu.clock_reasons = reasons;
  gpu.sm_clock_mhz = mhz;
}

std::vector<std::string> Verdict::Findings() const {
  std::vector<std::string> findings;
  for (const nlohmann::json& finding : job.at("findings"))
    findings.push_back(finding.value("kind", "") + "/" + finding.value("cause", ""));
  return findings;
}

std::vector<std::string> Verdict::Checks(const std::string& status) const {
  std::vector<std::string> checks;
  for (const nlohmann::json& check : job.at("checks")) {
    if (check.at("status") == status)
      checks.push_back(check.value("name", "") + " on " + check.value("host", ""));
  }
  return checks;
}

void Record(const Scenario& scenario, const TempDir& folder) {
  const std::optional<int64_t> onset_ns = sim::TruthOf(scenario.job).onset_ns;
  const Span span = WriteOperations(scenario, folder.path(), onset_ns.value_or(0));
  for (int host = 0; scenario.agents && host * sim::kGpusPerHost < scenario.job.ranks; ++host) {
    WriteReadings(scenario, folder.path(), host, span,
                  onset_ns.value_or(std::midpoint(span.first_ns, span.last_ns)));
  }
  for (const auto& [name, content] : scenario.files) folder.Write(name, content);
}

Verdict Play(const Scenario& scenario) {
  const TempDir folder;
  Record(scenario, folder);
  return Judged(folder.path(), scenario.flags);
}

Verdict Judged(const std::string& path, const std::vector<std::string>& flags) {
  std::vector<std::string> arguments = {"analyze", path};
  arguments.insert(arguments.end(), flags.begin(), flags.end());
  const CommandResult text = RunLaggard(arguments);
  EXPECT_EQ(text.err, "");
  arguments.insert(arguments.end(), {"--format", "json"});
  const nlohmann::json jobs = nlohmann::json::parse(RunLaggard(arguments).out).at("jobs");
  EXPECT_EQ(jobs.size(), 1U) << text.out;
  return {jobs.at(0), OnOneLine(text.out)};
}

std::string OnOneLine(const std::string& text) {
  std::string line;
  for (const char c : text) {
    const bool blank = c == ' ' || c == '\n';
    if (!blank || !line.ends_with(' ')) line += blank ? ' ' : c;
  }
  return line;
}

std::string NcclLine(int rank, const std::string& message) {
  const Process process = sim::ProcessOf({}, rank);
  return fmt::format("{0}:{1}:{1} [{2}] NCCL INFO {3}\n", process.host, *process.pid,
                     rank % sim::kGpusPerHost, message);
}

}  // namespace laggard::test
