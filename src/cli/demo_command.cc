#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <memory>
#include <optional>
#include <sstream>

#include "base/error.h"
#include "base/scratch_folder.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/reporting.h"
#include "config/options.h"
#include "launch/launch.h"
#include "sim/live_job.h"
#include "sim/recorder.h"
#include "sim/scenarios.h"

namespace laggard {
namespace {

namespace fs = std::filesystem;

struct DemoFlags {
  std::string scenario{sim::Scenarios().front().name};
  std::string format = "text";
  std::string keep;
};

// A rank gets only these variables, so the user's Slurm job and settings do not reach the report.
void SetRankEnvironment(const sim::JobSpec& spec, int rank, const std::string& job_id,
                        const fs::path& folder) {
  const std::vector<std::pair<const char*, std::string>> variables = {
      {kEnableVariable, "1"},
      {kSimulatedVariable, "1"},
      {kAgentVariable, "0"},
      {kDirVariable, folder},
      {kJobIdVariable, job_id},
      {kHostVariable, sim::HostName(sim::HostOf(rank))},
      {"RANK", std::to_string(rank)},
      {"LOCAL_RANK", std::to_string(rank % sim::kGpusPerHost)},
      {"WORLD_SIZE", std::to_string(spec.ranks)}};
  clearenv();
  for (const auto& [name, value] : variables) setenv(name, value.c_str(), 1);
}

void MakeNewFolder(const fs::path& folder) {
  std::error_code error;
  if (!fs::create_directories(folder, error)) {
    throw InputError(folder, error ? error.message() : "it already exists");
  }
}

// A signal ends this process on the way out, once the ranks and the scratch folder are gone.
std::string RunAndReport(const sim::Scenario& scenario, const DemoFlags& flags) {
  const fs::path plugin = PluginPath();
  if (!fs::exists(plugin)) throw InputError(plugin, "the plugin is missing; run ./dev build");
  const sim::HeldSignals signals;
  std::optional<ScratchFolder> scratch;
  if (flags.keep.empty()) scratch.emplace("laggard-demo");
  const std::string job_id = fmt::format("demo-{}", getpid());
  const fs::path folder = (scratch ? scratch->path() : fs::path(flags.keep)) / job_id;
  MakeNewFolder(folder);

  std::cerr << "laggard: simulating " << scenario.about << '\n';
  const auto prepare = [&](int rank) { SetRankEnvironment(scenario.spec, rank, job_id, folder); };
  if (!sim::RunLiveJob(scenario.spec, plugin, signals, prepare)) return "";
  if (!scratch)
    std::cerr << "laggard: the recordings are in " << Printable(folder.string()) << '\n';
  std::ostringstream report;
  AnalyzeAndReport({folder}, {}, flags.format == "json" ? ReportFormat::kJson : ReportFormat::kText,
                   report);
  return report.str();
}

}  // namespace

Action DeclareDemo(Flags& flags) {
  const auto values = std::make_shared<DemoFlags>();
  std::vector<std::string> names;
  std::string help = "What goes wrong in the job:";
  for (const sim::Scenario& scenario : sim::Scenarios()) {
    names.emplace_back(scenario.name);
    help += fmt::format("\n{}: {}", scenario.name, scenario.about);
  }
  flags.Choice("scenario", values->scenario, names, help);
  flags.Choice("--format", values->format, {"text", "json"}, "The report's format");
  flags.Option("--keep", values->keep, "Keep the recordings, in a new folder inside this one");
  return [values] {
    const auto scenario =
        std::ranges::find(sim::Scenarios(), values->scenario, &sim::Scenario::name);
    if (!(std::cout << RunAndReport(*scenario, *values) << std::flush)) {
      throw std::runtime_error("cannot write the report");
    }
    return 0;
  };
}

}  // namespace laggard
