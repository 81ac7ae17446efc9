#include <algorithm>
#include <iostream>
#include <memory>
#include <stdexcept>

#include "base/text.h"
#include "cli/command.h"
#include "cli/reporting.h"
#include "diagnosis/compare.h"
#include "diagnosis/repeat_offenders.h"
#include "report/compare_report.h"

namespace laggard {
namespace {

struct CompareArguments {
  std::string format = "text";
  std::vector<std::string> paths;
};

// The jobs under one path, the earliest first. Readings that belong to no job are a run only where
// there is nothing else.
std::vector<JobReport> RunsAmong(std::vector<JobReport> jobs) {
  const auto is_job = [](const JobReport& job) { return job.id || !job.ranks.empty(); };
  if (std::ranges::any_of(jobs, is_job)) std::erase_if(jobs, std::not_fn(is_job));
  std::ranges::stable_sort(jobs, {}, &JobReport::start_ns);
  return jobs;
}

int RunCompare(const CompareArguments& arguments) {
  std::vector<JobReport> jobs;
  std::vector<Run> runs;
  std::vector<ReportedProblem> problems;
  for (const std::string& path : arguments.paths) {
    AnalyzedInputs analyzed = AnalyzePaths({path}, {});
    problems.insert(problems.end(), analyzed.problems.begin(), analyzed.problems.end());
    for (JobReport& job : RunsAmong(std::move(analyzed.jobs))) {
      if (job.id && std::ranges::count(jobs, job) > 0) continue;
      jobs.push_back(std::move(job));
      runs.push_back({path});
    }
  }
  if (jobs.size() < 2) {
    throw std::invalid_argument("compare needs two or more runs, and there is only one in " +
                                FormatList(arguments.paths, 3));
  }
  AdviseOnRepeatOffenders(jobs);
  for (size_t i = 0; i < jobs.size(); ++i) runs[i].job = std::move(jobs[i]);
  const Comparison comparison = Compare(std::move(runs));
  std::cout << (arguments.format == "json" ? JsonComparison(comparison, problems)
                                           : TextComparison(comparison));
  if (!std::cout.flush()) throw std::runtime_error("cannot write the comparison");
  return 0;
}

}  // namespace

Action DeclareCompare(Flags& flags) {
  const auto arguments = std::make_shared<CompareArguments>();
  flags.Choice("--format", arguments->format, {"text", "json"}, "The form of the comparison");
  flags.Option("run", arguments->paths,
               "A file or folder for each run, the earliest first; a folder may hold several");
  return [arguments] { return RunCompare(*arguments); };
}

}  // namespace laggard
