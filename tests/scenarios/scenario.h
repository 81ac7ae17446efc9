#pragma once

#include <functional>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "model/block.h"
#include "sensors/testing/fake_node.h"
#include "sim/job_spec.h"
#include "support/files.h"

namespace laggard::test {

// FSDP on 8 GPUs for each host, in about 20 s. The hosts are node00, node01 and so on.
sim::JobSpec Fsdp(int hosts, sim::Fault fault = {});
// Four hosts, among which a slow one can be told apart by its communicators.
sim::JobSpec ThreeD(sim::Fault fault);

using NodeChange = std::function<void(FakeNode& node, int host)>;

// Applies `change` to one host alone.
NodeChange On(int host, std::function<void(FakeNode&)> change);
NodeChange OnAll(std::function<void(FakeNode&)> change);

void Throttle(FakeGpu& gpu, uint64_t reasons, int mhz);

// The job's times come from the model and the readings from the nodes. Neither knows of the other,
// so a test can also give a fault that the readings do not show, and the reverse.
struct Scenario {
  sim::JobSpec job = Fsdp(1);
  NodeChange from_start;
  NodeChange at_onset;  // of the job's fault; midway if it has none
  std::function<void(Process&)> edit_process;
  std::function<void(int rank, Block&, bool after_onset)> edit_block;
  std::map<std::string, std::string> files;  // to put beside the recordings, by name
  std::vector<std::string> flags;            // for `laggard analyze`
  bool agents = true;
};

// What `laggard analyze` says of the one job.
struct Verdict {
  nlohmann::json job;
  std::string text;  // on one line

  // "straggler/thermal", for each finding.
  std::vector<std::string> Findings() const;
  const nlohmann::json& First() const { return job.at("findings").at(0); }
  // "clocks on node01", for each check with that status.
  std::vector<std::string> Checks(const std::string& status) const;
};

// Writes the job's recordings, its nodes' readings and `files`.
void Record(const Scenario& scenario, const TempDir& folder);

Verdict Play(const Scenario& scenario);
Verdict Judged(const std::string& path, const std::vector<std::string>& flags = {});

// With one space for each run of blanks, so that wrapping does not matter.
std::string OnOneLine(const std::string& text);

// As a rank writes it under NCCL_DEBUG=INFO.
std::string NcclLine(int rank, const std::string& message);

}  // namespace laggard::test
