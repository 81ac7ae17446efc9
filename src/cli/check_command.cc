#include <algorithm>
#include <chrono>
#include <iostream>
#include <memory>
#include <thread>

#include "agent/sensor_options.h"
#include "base/unix_clock.h"
#include "cli/command.h"
#include "cli/reporting.h"
#include "diagnosis/analyze.h"
#include "diagnosis/node_matching.h"
#include "report/labels.h"
#include "report/text_report.h"

namespace laggard {
namespace {

constexpr int kExitNotAllClean = 3;
// Rates need two readings, and a throttle reason must show in several to be more than a blink.
constexpr int kIntervalsOfLook = 3;
constexpr std::chrono::milliseconds kFirstInterval{800};

struct CheckArguments {
  std::string format = "text";
  bool watch = false;
  bool strict = false;
};

class Checker {
 public:
  explicit Checker(const Options& options)
      : host_(HostName(options)), sensors_(SensorOptionsFrom(options)) {}

  // Time that the driver takes comes out of the pauses.
  JobReport Look(std::chrono::milliseconds interval) {
    const auto began = std::chrono::steady_clock::now();
    std::vector<NodeSample> samples;
    for (int i = 0; i <= kIntervalsOfLook; ++i) {
      std::this_thread::sleep_until(began + i * interval);
      samples.push_back(sensors_.Sample(UnixNowNs(), {}, i == 0 || i == kIntervalsOfLook));
    }
    AnalysisInput input;
    input.nodes.push_back(SourceOf({.host = host_, .input_kind = "this node"}, std::move(samples)));
    return Analyze(input).at(0);
  }

 private:
  std::string host_;
  NodeSensors sensors_;
};

// A fault in how some job was started is no reason to drain its node.
int ExitCode(const JobReport& report, bool strict) {
  if (std::ranges::any_of(report.findings,
                          [](const Finding& each) { return !each.node->of_the_job; }))
    return kExitFindings;
  const bool all_clean = std::ranges::all_of(
      report.checks, [](const Check& check) { return check.status == CheckStatus::kClean; });
  return strict && !all_clean ? kExitNotAllClean : 0;
}

// What must change for a watch to print again. Figures are no part of it.
std::string Gist(const JobReport& report) {
  std::string gist;
  for (const Check& check : report.checks) gist += Name(check.status);
  for (const Finding& finding : report.findings) gist += finding.summary;
  return gist;
}

int RunCheck(const CheckArguments& arguments) {
  const auto print = [&](const JobReport& report) {
    Print(
        arguments.format == "json" ? JsonReport({&report, 1}, {}) : TextReport({&report, 1}, false),
        std::cout);
  };
  Checker checker(ReadOptions());
  JobReport report = checker.Look(kFirstInterval);
  for (std::string printed; arguments.watch; report = checker.Look(std::chrono::seconds(1))) {
    if (Gist(report) == printed) continue;
    if (arguments.format == "text")
      std::cout << (printed.empty() ? "" : "\n") << LocalDateTime(UnixNowNs()) << '\n';
    printed = Gist(report);
    print(report);
  }
  print(report);
  return ExitCode(report, arguments.strict);
}

}  // namespace

Action DeclareCheck(Flags& flags) {
  const auto arguments = std::make_shared<CheckArguments>();
  flags.Choice("--format", arguments->format, {"text", "json"}, "The form of the report");
  flags.Switch("--watch", arguments->watch, "Go on until interrupted, and print each change");
  flags.Switch("--strict", arguments->strict,
               "Exit with 3 if the node has no fault but a check is not clean");
  return [arguments] { return RunCheck(*arguments); };
}

}  // namespace laggard
