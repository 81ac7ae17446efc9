#include "diagnosis/what_if.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <tuple>

#include "analysis/statistics.h"
#include "analysis/what_if_blame.h"
#include "base/text.h"
#include "diagnosis/delay_findings.h"

namespace laggard {
namespace {

// Evening out gains a little in any job, from noise alone.
constexpr double kLeastImbalanceSpeedup = 1.05;
// In fewer, one worker's few pauses cannot be told from a late worker that changes.
constexpr size_t kStepsForConfidentRotation = 16;

bool IsPipelineTransfer(WorkType type) {
  return type >= WorkType::kForwardSend && type <= WorkType::kBackwardRecv;
}

JobFacts FactsOf(const WorkTrace& trace) {
  return {.gpus = static_cast<size_t>(trace.world_size), .gpus_recorded = trace.ranks.size()};
}

StepTimes MeasuredSteps(const WhatIfReplay& replay) {
  const auto end_s = [](const WorkItem& item) { return double{item.start_s} + item.duration_s; };
  std::vector<double> times_s;
  for (size_t step = 0; step < replay.trace().step_count; ++step) {
    const auto items = std::span(replay.trace().items)
                           .subspan(step * replay.items_per_step(), replay.items_per_step());
    times_s.push_back(end_s(std::ranges::max(items, {}, end_s)) -
                      std::ranges::min(items, {}, &WorkItem::start_s).start_s);
  }
  return {times_s.size(), MedianInPlace(times_s), QuantileInPlace(times_s, 0.99)};
}

// One for each worker, in the trace's order.
std::vector<RankReport> WorkerTimes(const WhatIfReplay& replay) {
  const WorkTrace& trace = replay.trace();
  std::vector<RankReport> workers;
  workers.reserve(trace.ranks.size());
  for (const int32_t rank : trace.ranks) {
    const auto stage = static_cast<int32_t>(workers.size() % trace.stage_count);
    workers.push_back(
        {.identity = {.rank = rank}, .role = stage, .compute_s = 0, .wait_s = 0, .transfer_s = 0});
  }
  for (size_t i = 0; i < trace.items.size(); ++i) {
    RankReport& worker = workers[replay.WorkerOf(i)];
    const double work_s = std::max(0.0, replay.measured_work()[i]);
    *(IsCompute(trace.items[i].type) ? worker.compute_s : worker.transfer_s) += work_s;
    *worker.wait_s += trace.items[i].duration_s - work_s;
  }
  return workers;
}

// Adds the raw sums of the report's contract, and returns the number of collectives.
uint64_t SumCollectives(const WhatIfReplay& replay, std::vector<RankReport>& workers) {
  const WorkTrace& trace = replay.trace();
  uint64_t count = 0;
  for (size_t first = 0; first < trace.items.size(); first += replay.items_per_step()) {
    const auto duration_s = [&](uint32_t item) -> double {
      return trace.items[first + item].duration_s;
    };
    for (const std::vector<uint32_t>& group : replay.dependencies().groups) {
      if (group.size() < 2 || IsPipelineTransfer(trace.items[group[0]].type)) continue;
      const uint32_t last = std::ranges::min(group, {}, [&](uint32_t item) {
        return std::tuple(duration_s(item), trace.ranks[replay.WorkerOf(item)]);
      });
      RankReport& shortest = workers[replay.WorkerOf(last)];
      ++shortest.last_count;
      for (const uint32_t item : group) {
        const double wait_s = duration_s(item) - duration_s(last);
        shortest.peers_waited_s += wait_s;
        workers[replay.WorkerOf(item)].own_wait_s += wait_s;
      }
      ++count;
    }
  }
  return count;
}

template <typename Wanted>
std::vector<RankIdentity> RanksOfWorkers(const WorkTrace& trace, Wanted wanted) {
  std::vector<RankIdentity> ranks;
  for (size_t worker = 0; worker < trace.ranks.size(); ++worker) {
    if (wanted(worker)) ranks.push_back({.rank = trace.ranks[worker]});
  }
  std::ranges::sort(ranks, {}, &RankIdentity::rank);
  return ranks;
}

Finding Priced(const WorkTrace& trace, FindingKind kind, Pattern pattern, Gain gain) {
  return {.kind = kind,
          .pattern = pattern,
          .cause = kind == FindingKind::kImbalance ? Cause::kWorkload : Cause::kUnknown,
          .speedup_if_fixed = gain.speedup,
          .gpu_hours_lost = FactsOf(trace).GpuHours(gain.lost_s)};
}

Finding Straggler(const WorkTrace& trace, const WhatIfBlame& blame, const SlowWorker& slow) {
  Finding finding = Priced(trace, FindingKind::kStraggler,
                           slow.pauses ? Pattern::kPauses : Pattern::kSteady, slow.gain);
  finding.ranks = {{.rank = trace.ranks[slow.worker]}};
  finding.victims = RanksOfWorkers(trace, [&](size_t worker) {
    return std::ranges::count(blame.slow_workers, worker, &SlowWorker::worker) == 0;
  });
  finding.peer_wait_share = 1 - 1 / slow.gain.speedup;
  finding.evidence = {
      fmt::format("In {} of {}, it computes {:.2f}x as long as the other workers of stage {}.",
                  slow.steps.size(), Plural(trace.step_count, "step"), slow.compute_ratio,
                  slow.worker % trace.stage_count)};
  if (blame.slow_workers.size() > 1) {
    finding.evidence.emplace_back("Its cost is reckoned with the other slow workers fixed.");
  }
  return finding;
}

Finding HeavyStage(const WorkTrace& trace, const WhatIfBlame& blame) {
  Finding finding = Priced(trace, FindingKind::kImbalance, Pattern::kStage, blame.even_stages);
  const std::vector<double>& ratios = blame.stage_compute_ratios;
  // Nearer to the heaviest than to the median; where most stages are heavy, than to the lightest.
  const auto [lightest, heaviest] = std::ranges::minmax(ratios);
  const double base = heaviest >= kLeastImbalanceSpeedup ? 1 : lightest;
  const auto heavy = [&](size_t worker) {
    return ratios[worker % ratios.size()] >= (base + heaviest) / 2;
  };
  finding.ranks = RanksOfWorkers(trace, heavy);
  std::vector<int64_t> stages;
  for (size_t stage = 0; stage < ratios.size(); ++stage) {
    if (heavy(stage)) stages.push_back(static_cast<int64_t>(stage));
  }
  finding.evidence = {
      fmt::format("Of stages 0 to {}, {} {} {:.2f}x as long as the {} stage.", ratios.size() - 1,
                  (stages.size() == 1 ? "stage " : "stages ") + FormatNumberRanges(stages),
                  stages.size() == 1 ? "computes" : "compute up to", heaviest / base,
                  base == 1 ? "median" : "lightest")};
  if (trace.data_parallel_size == 1) finding.confidence = Confidence::kMedium;
  return finding;
}

Finding Rotating(const WorkTrace& trace, const WhatIfBlame& blame) {
  Finding finding = Priced(trace, FindingKind::kImbalance, Pattern::kRotating, blame.even_steps);
  finding.evidence = {
      "Within a stage, compute differs between microbatches and workers, and the slowest changes "
      "from step to step."};
  if (trace.step_count < kStepsForConfidentRotation) finding.confidence = Confidence::kMedium;
  return finding;
}

void AddVerdicts(const WhatIfReplay& replay, const EngineOptions& options, JobReport& report) {
  const WorkTrace& trace = replay.trace();
  const WhatIfBlame blame = BlameWork(replay);
  const double least_speedup = 1 / (1 - options.min_cost_share);
  for (const SlowWorker& slow : blame.slow_workers) {
    if (slow.gain.speedup >= least_speedup)
      report.findings.push_back(Straggler(trace, blame, slow));
  }
  const double least_imbalance = std::max(least_speedup, kLeastImbalanceSpeedup);
  if (blame.even_stages.speedup >= least_imbalance)
    report.findings.push_back(HeavyStage(trace, blame));
  if (blame.even_steps.speedup >= least_imbalance)
    report.findings.push_back(Rotating(trace, blame));
  for (Finding& finding : report.findings) ExplainDelay(FactsOf(trace), finding);
  std::ranges::stable_sort(report.findings, std::greater(), &Finding::gpu_hours_lost);

  if (blame.ideal_transfers.speedup >= least_imbalance) {
    report.blind_spots.push_back(fmt::format(
        "Uneven transfers slow the job {:.2f}x; the trace has no sizes or hosts to say why.",
        blame.ideal_transfers.speedup));
  }
  if (trace.data_parallel_size > 1) {
    report.slowest_rank_ratio = blame.slowest_worker_ratio;
  } else {
    report.blind_spots.emplace_back(
        "With one worker in each stage, a slow GPU looks like a heavy stage.");
  }
}

}  // namespace

JobReport DiagnoseWorkTrace(const WorkTrace& trace, const EngineOptions& options) {
  const WhatIfReplay replay(trace);
  JobReport report{.id = trace.name,
                   .input_kinds = {"what-if trace"},
                   .world_size = trace.world_size,
                   .operations = trace.items.size(),
                   .steps = MeasuredSteps(replay),
                   .ranks = WorkerTimes(replay)};
  report.collectives_matched = SumCollectives(replay, report.ranks);
  std::ranges::sort(report.ranks, {}, [](const RankReport& rank) { return rank.identity.rank; });
  report.blind_spots = {"The trace holds a sample of steps, and costs cover those alone."};
  if (const size_t gpus = trace.world_size / trace.ranks.size(); gpus > 1) {
    report.blind_spots.push_back(fmt::format(
        "Each traced rank stands for a group of {} GPUs, any of which may be the slow one.", gpus));
  }
  if (const std::string& why = replay.dependencies().inconsistency; !why.empty()) {
    report.no_verdict = fmt::format("The trace cannot be replayed: {}.", why);
    return report;
  }
  const double measured_s = replay.TotalSeconds(replay.measured_work());
  const double ideal_s = replay.TotalSeconds(replay.IdealWork());
  if (ideal_s <= 0) {
    report.no_verdict = "The trace's operations take no time.";
    return report;
  }
  report.slowdown = measured_s / ideal_s;
  report.gpu_hours_lost = FactsOf(trace).GpuHours(measured_s - ideal_s);
  if (trace.ranks.size() == 1) {
    report.no_verdict = "The trace has one worker, and so nobody to compare it with.";
  } else if (trace.step_count < kFewestStepsForBlame) {
    report.no_verdict =
        fmt::format("The trace has {}; it takes {} to tell a slow worker from an unlucky batch.",
                    Plural(trace.step_count, "step"), kFewestStepsForBlame);
  } else {
    AddVerdicts(replay, options, report);
  }
  return report;
}

}  // namespace laggard
