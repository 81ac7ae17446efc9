// Scores the engine's verdicts on modelled jobs whose faults are known.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <exception>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/parallel.h"
#include "base/parse_number.h"
#include "base/text.h"
#include "diagnosis/analyze.h"
#include "shortest_kernel_rule.h"
#include "sim/job_draw.h"
#include "sim/job_model.h"
#include "sim/noise.h"

namespace laggard::bench {
namespace {

using sim::FaultKind;
using sim::JobFamily;

constexpr int kJobsPerFamily = 20;
constexpr int kHealthyJobs = 500;
constexpr int kLargeJobRanks = 1024;
constexpr double kLeastCostShare = 0.05;
constexpr double kLeastPrecisionAndRecall = 0.99;
constexpr double kMostMedianSpeedupError = 0.03;
constexpr double kMostSpeedupError = 0.12;

constexpr const char* kUsage = R"(usage: ./dev bench accuracy [OPTION]...
  --only WORD      only jobs whose "LAYOUT/FAULT" holds WORD, such as 3d/slow-gpu, healthy or large
  --job N          one job: its spec, its truth and its findings
  --write DIR      with --job, also write it as recordings
  --first-seed N   job N has this seed plus N (default 0); another value draws a fresh set
  --window N       analyse N operations per rank at a time, as for a job of many more ranks
)";

struct Settings {
  std::string only;
  std::optional<uint64_t> job;
  std::string write_folder;
  uint64_t first_seed = 0;
  EngineOptions engine;
};

struct Trial {
  size_t number = 0;
  JobFamily family;
  sim::JobSpec spec;
  sim::Truth truth;
  std::vector<Finding> findings;
  sim::Score score;
  sim::Score rule_score;
};

std::string FaultLabel(const JobFamily& family) {
  const bool says_onset = family.midway && !sim::IsHang(family.fault);
  return fmt::format("{}{}", Name(family.fault), says_onset ? "-midway" : "");
}

std::string Label(const JobFamily& family) {
  return fmt::format("{}/{}{}", Name(family.layout), FaultLabel(family),
                     family.ranks >= kLargeJobRanks ? " large" : "");
}

// The family of each job, by its number.
std::vector<JobFamily> AllJobs() {
  using enum FaultKind;
  const std::vector<std::pair<FaultKind, bool>> faults = {
      {kSlowGpu, false},        {kSlowGpu, true},
      {kTwoSlowGpus, false},    {kSlowHost, false},
      {kLateCpu, false},        {kLateCpu, true},
      {kPauses, false},         {kHeavyStage, false},
      {kUnevenBatches, false},  {kGarbageCollection, false},
      {kBandwidthDrop, true},   {kSlowNetworkLink, false},
      {kSlowNetworkLink, true}, {kSlowNvlink, false},
      {kSlowNvlink, true},      {kHangAbsent, true},
      {kHangDead, true},        {kHangBusy, true},
      {kHangMismatch, true},    {kHangStalled, true}};
  const auto layout = [](int number) {
    return static_cast<sim::Layout>(number % sim::kLayoutCount);
  };
  std::vector<JobFamily> jobs;
  for (int i = 0; i < sim::kLayoutCount; ++i) {
    jobs.push_back({layout(i), kSlowGpu, i % 2 == 1, kLargeJobRanks});
    jobs.push_back({layout(i), kNone, false, kLargeJobRanks});
  }
  jobs.push_back({sim::Layout::kThreeD, kSlowHost, false, 4 * kLargeJobRanks});
  jobs.push_back({sim::Layout::kThreeD, kSlowNetworkLink, true, 2 * kLargeJobRanks});
  jobs.push_back({sim::Layout::kThreeD, kHangAbsent, true, kLargeJobRanks});
  jobs.push_back({sim::Layout::kPipeline, kHeavyStage, false, kLargeJobRanks});
  jobs.push_back({sim::Layout::kFsdp, kUnevenBatches, false, 2 * kLargeJobRanks});
  for (const auto& [fault, midway] : faults) {
    for (int i = 0; i < sim::kLayoutCount; ++i) {
      const JobFamily family{layout(i), fault, midway};
      if (sim::Applies(family)) jobs.insert(jobs.end(), kJobsPerFamily, family);
    }
  }
  for (int i = 0; i < kHealthyJobs; ++i) jobs.push_back({layout(i)});
  return jobs;
}

// Draws again until the fault truly costs enough to count.
void Draw(Trial& trial, uint64_t seed) {
  for (uint64_t attempt = 0;; ++attempt) {
    trial.spec = sim::DrawJob(trial.family, sim::Noise(seed).For(attempt).bits() >> 16);
    trial.truth = sim::TruthOf(trial.spec);
    if (!trial.truth.kind || trial.truth.cost_share() >= kLeastCostShare) return;
  }
}

void Run(Trial& trial, const Settings& settings) {
  Draw(trial, settings.first_seed + trial.number);
  trial.rule_score = sim::Judge(trial.truth, ShortestKernelFindings(trial.spec));
  try {
    const std::vector<JobReport> reports = Analyze(sim::SourcesOf(trial.spec), settings.engine);
    if (reports.size() != 1) throw std::runtime_error("seen as " + Plural(reports.size(), "job"));
    trial.findings = reports[0].findings;
    trial.score = sim::Judge(trial.truth, trial.findings);
  } catch (const std::exception& error) {
    trial.score = {.wrong_findings = 1, .mistakes = {error.what()}};
  }
}

struct Tally {
  int jobs = 0;
  int right_jobs = 0;
  int found = 0;
  int right_findings = 0;
  int wrong_findings = 0;

  void Add(const sim::Score& score) {
    ++jobs;
    right_jobs += score.mistakes.empty();
    found += score.found;
    right_findings += score.right_findings;
    wrong_findings += score.wrong_findings;
  }
  static double Share(int part, int whole) { return whole > 0 ? 1.0 * part / whole : 1; }
  double precision() const { return Share(right_findings, right_findings + wrong_findings); }
  double recall() const { return Share(found, jobs); }
};

void PrintTable(const std::vector<Trial>& trials) {
  struct Row {
    std::array<Tally, sim::kLayoutCount> layouts;
    Tally all;
    Tally rule;
  };
  std::map<std::pair<FaultKind, std::string>, Row> rows;
  for (const Trial& trial : trials) {
    Row& row = rows[{trial.family.fault, FaultLabel(trial.family)}];
    row.layouts[static_cast<size_t>(trial.family.layout)].Add(trial.score);
    row.all.Add(trial.score);
    row.rule.Add(trial.rule_score);
  }
  const auto cell = [](const Tally& tally) {
    return tally.jobs > 0 ? fmt::format("{}/{}", tally.right_jobs, tally.jobs) : "-";
  };
  fmt::print("\n{:22}", "right verdicts");
  for (int i = 0; i < sim::kLayoutCount; ++i)
    fmt::print("{:>7}", Name(static_cast<sim::Layout>(i)));
  fmt::print("{:>9}  shortest kernel\n", "all");
  for (const auto& [key, row] : rows) {
    fmt::print("{:22}", key.second);
    for (const Tally& tally : row.layouts) fmt::print("{:>7}", cell(tally));
    fmt::print("{:>9}{:>17}\n", cell(row.all), cell(row.rule));
  }
}

void PrintMistakes(const std::vector<Trial>& trials) {
  for (const Trial& trial : trials) {
    std::vector<std::string> mistakes = trial.score.mistakes;
    if (trial.score.speedup_error > kMostSpeedupError) {
      mistakes.push_back("speed-up off by " + FormatPercent(*trial.score.speedup_error));
    }
    if (mistakes.empty()) continue;
    fmt::print("job {}: {} | {} (costs {})\n", trial.number, fmt::join(mistakes, "; "),
               Describe(trial.spec), FormatPercent(trial.truth.cost_share()));
  }
}

// Durations alone, or enqueue times alone, cannot show every fault.
bool HasTimeline(const Trial& trial) {
  return trial.spec.capture.stamps == sim::Stamps::kGpuClock ||
         trial.spec.capture.stamps == sim::Stamps::kLagging;
}

// Returns whether every target is met.
bool PrintTotals(const std::vector<Trial>& trials) {
  struct Both {
    Tally engine;
    Tally rule;
  } faulty, with_timeline, without_timeline, stragglers, healthy;
  std::vector<double> errors;
  int large = 0;
  for (const Trial& trial : trials) {
    const auto add = [&](Both& both) {
      both.engine.Add(trial.score);
      both.rule.Add(trial.rule_score);
    };
    add(trial.truth.kind ? faulty : healthy);
    if (trial.truth.kind) add(HasTimeline(trial) ? with_timeline : without_timeline);
    if (trial.truth.kind == FindingKind::kStraggler && HasTimeline(trial)) add(stragglers);
    if (trial.score.speedup_error) errors.push_back(*trial.score.speedup_error);
    large += trial.truth.kind && trial.spec.ranks >= kLargeJobRanks;
  }
  fmt::print(
      "\nAll jobs are simulated. {} have a fault that costs 5% or more; {} of those have "
      "1,024 ranks or more.\n\n{:40}{:>10}{:>17}\n",
      FormatCount(faulty.engine.jobs), large, "", "Laggard", "shortest kernel");
  for (const auto& [name, both] : {std::pair{"with a timeline", with_timeline},
                                   {"  of those, stragglers", stragglers},
                                   {"with no timeline", without_timeline},
                                   {"all", faulty}}) {
    fmt::print("{} ({})\n", name, Plural(both.engine.jobs, "job"));
    fmt::print("{:40}{:10.4f}{:17.4f}\n", "    precision", both.engine.precision(),
               both.rule.precision());
    fmt::print("{:40}{:10.4f}{:17.4f}\n", "    recall", both.engine.recall(), both.rule.recall());
  }
  fmt::print("{:40}{:10}{:17}\n", fmt::format("findings in {} healthy jobs", healthy.engine.jobs),
             healthy.engine.wrong_findings, healthy.rule.wrong_findings);
  std::ranges::sort(errors);
  const auto error_at = [&](double share) {
    return errors.empty() ? 0 : errors[static_cast<size_t>(share * (errors.size() - 1))];
  };
  fmt::print("speed-up error of {}: median {:.1f}%, p99 {:.1f}%, worst {:.1f}%\n\n",
             Plural(errors.size(), "straggler"), 100 * error_at(0.5), 100 * error_at(0.99),
             100 * error_at(1));

  bool all_met = true;
  const auto target = [&](bool met, const char* name) {
    fmt::print("{:8}{}\n", met ? "met" : "MISSED", name);
    all_met &= met;
  };
  target(faulty.engine.precision() >= kLeastPrecisionAndRecall, "precision of 0.99 on all inputs");
  target(with_timeline.engine.recall() >= kLeastPrecisionAndRecall,
         "recall of 0.99 where the input has a timeline");
  target(healthy.engine.wrong_findings == 0, "no finding in a healthy job");
  if (stragglers.engine.jobs > 0) {
    target(!errors.empty() && error_at(0.5) <= kMostMedianSpeedupError,
           "speed-ups within 3% at the median");
  }
  return all_met;
}

bool PrintJob(const Trial& trial) {
  const sim::JobSpec& spec = trial.spec;
  fmt::print("job      {}\n", Describe(spec));
  fmt::print("         seed {}, layers of {}, activations of {}, launching takes {}{}{}\n",
             spec.seed, FormatBytes(spec.layer_bytes), FormatBytes(spec.activation_bytes),
             FormatPercent(spec.launch_share), spec.world_all_reduce ? "" : ", no loss AllReduce",
             spec.broadcasts ? ", Broadcasts" : "");
  fmt::print("truth    {}\n", Describe(trial.truth));
  for (const Finding& finding : trial.findings) {
    fmt::print("finding  {} ({}), {:.3f}x faster if fixed: {}\n", Name(finding.kind),
               Name(finding.pattern), finding.speedup_if_fixed.value_or(1), finding.summary);
    for (const std::string& evidence : finding.evidence) fmt::print("           {}\n", evidence);
  }
  for (const std::string& mistake : trial.score.mistakes) fmt::print("wrong    {}\n", mistake);
  return trial.score.mistakes.empty();
}

uint64_t NumberIn(const std::string& text) {
  const std::optional<uint64_t> number = ParseNumber<uint64_t>(text);
  if (!number) throw std::invalid_argument("not a number: " + text);
  return *number;
}

Settings ParseSettings(const std::vector<std::string>& words) {
  Settings settings;
  for (size_t i = 0; i < words.size(); i += 2) {
    if (i + 1 == words.size()) throw std::invalid_argument(words[i] + " needs a value; see --help");
    if (words[i] == "--only") {
      settings.only = words[i + 1];
    } else if (words[i] == "--job") {
      settings.job = NumberIn(words[i + 1]);
    } else if (words[i] == "--write") {
      settings.write_folder = words[i + 1];
    } else if (words[i] == "--first-seed") {
      settings.first_seed = NumberIn(words[i + 1]);
    } else if (words[i] == "--window") {
      settings.engine.window_operations = NumberIn(words[i + 1]);
    } else {
      throw std::invalid_argument("unknown option " + words[i] + "; see --help");
    }
  }
  if (!settings.write_folder.empty() && !settings.job) {
    throw std::invalid_argument("--write needs --job");
  }
  return settings;
}

int Main(const std::vector<std::string>& words) {
  if (std::ranges::count(words, "--help") > 0) {
    fmt::print("{}", kUsage);
    return 0;
  }
  const Settings settings = ParseSettings(words);
  std::vector<Trial> trials;
  const std::vector<JobFamily> jobs = AllJobs();
  for (size_t number = 0; number < jobs.size(); ++number) {
    if (settings.job.value_or(number) == number &&
        Label(jobs[number]).find(settings.only) != std::string::npos) {
      trials.push_back({number, jobs[number]});
    }
  }
  if (trials.empty()) throw std::invalid_argument("no job matches");
  ParallelFor(trials.size(), [&](size_t i) { Run(trials[i], settings); });
  if (settings.job) {
    if (!settings.write_folder.empty()) sim::WriteRecordings(trials[0].spec, settings.write_folder);
    return PrintJob(trials[0]) ? 0 : 1;
  }
  PrintMistakes(trials);
  PrintTable(trials);
  return PrintTotals(trials) ? 0 : 1;
}

}  // namespace
}  // namespace laggard::bench

int main(int argc, char** argv) try {
  return laggard::bench::Main({argv + 1, argv + argc});
} catch (const std::exception& error) {
  std::fprintf(stderr, "accuracy: %s\n", error.what());
  return 2;
}
