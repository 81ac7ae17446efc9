#include "analysis/what_if_blame.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <tuple>
#include <utility>

#include "analysis/statistics.h"

namespace laggard {
namespace {

using Table = std::vector<std::vector<double>>;  // by worker and step

constexpr size_t kComputeTypes = static_cast<size_t>(WorkType::kOptimizer) + 1;
constexpr double kLeastExcess = 0.02;
// A worker that is steadily slow is late in about this share of its steps, whatever the noise.
constexpr double kSteadyLateShare = 0.9;
constexpr double kFalseAlarmsPerJob = 0.01;
constexpr size_t kFewestPauses = 3;

double Sum(const std::vector<double>& values) { return std::reduce(values.begin(), values.end()); }

double Ratio(double above, double below) { return above > 0 && below > 0 ? above / below : 1; }

template <typename Wanted>
Table SumWork(const WhatIfReplay& replay, const WorkSeconds& work, Wanted wanted) {
  const WorkTrace& trace = replay.trace();
  Table sums(trace.ranks.size(), std::vector<double>(trace.step_count));
  for (size_t i = 0; i < work.size(); ++i) {
    if (wanted(trace.items[i].type)) sums[replay.WorkerOf(i)][replay.StepOf(i)] += work[i];
  }
  return sums;
}

// In each step, the median over the other workers of `worker`'s stage.
std::vector<double> PeerMedians(const Table& table, size_t worker, size_t stages) {
  std::vector<double> medians;
  for (size_t step = 0; step < table[worker].size(); ++step) {
    std::vector<double> peers;
    for (size_t peer = worker % stages; peer < table.size(); peer += stages) {
      if (peer != worker) peers.push_back(table[peer][step]);
    }
    medians.push_back(CentredMedian(std::move(peers)));
  }
  return medians;
}

// 1 where a worker's compute exceeds its peers' by more than the noise from step to step, else 0.
Table MarkLateSteps(const Table& compute, size_t stages) {
  Table excess;
  // Two measures of noise: a steadily slow worker inflates the first, and pauses the second.
  std::vector<double> levels;
  std::vector<double> changes;
  for (size_t worker = 0; worker < compute.size(); ++worker) {
    std::vector<double>& row = excess.emplace_back(PeerMedians(compute, worker, stages));
    for (size_t step = 0; step < row.size(); ++step) {
      row[step] = std::log(Ratio(compute[worker][step], row[step]));
      levels.push_back(row[step]);
      if (step > 0) changes.push_back(row[step] - row[step - 1]);
    }
  }
  const double noise = std::min(RobustSpread(levels), RobustSpread(changes) / std::sqrt(2.0));
  const double limit = std::max(kLeastExcess, noise);
  for (std::vector<double>& row : excess) {
    for (double& value : row) value = value > limit ? 1 : 0;
  }
  return excess;
}

// How often the others are late, in the whole job or, if more often, in `worker`'s stage.
double ChanceOfLateness(const std::vector<double>& late_counts, size_t worker, size_t stages,
                        size_t steps) {
  double in_stage = 0;
  for (size_t peer = worker % stages; peer < late_counts.size(); peer += stages) {
    in_stage += peer == worker ? 0 : late_counts[peer];
  }
  const size_t stage_peers = late_counts.size() / stages - 1;
  const double in_job = Sum(late_counts) - late_counts[worker];
  return std::min(0.5, std::max((in_job + 1) / ((late_counts.size() - 1) * steps + 2),
                                in_stage / (stage_peers * steps)));
}

// Tests a worker's late steps against `chance`, by log likelihood ratios: as one stretch, and else
// as pauses all through the trace.
std::optional<SlowWorker> TestLateness(const std::vector<double>& late, double chance,
                                       size_t workers) {
  const auto evidence = [&](double late_count, double count, double share) {
    return late_count * std::log(share / chance) +
           (count - late_count) * std::log((1 - share) / (1 - chance));
  };
  const double enough = std::log(workers / kFalseAlarmsPerJob);
  double best = 0;
  double running = 0;
  size_t best_first = 0;
  size_t best_end = 0;
  for (size_t step = 0, first = 0; step < late.size(); ++step) {
    if (running <= 0) std::tie(first, running) = std::pair(step, 0.0);
    running += evidence(late[step], 1, kSteadyLateShare);
    if (running > best) std::tie(best, best_first, best_end) = std::tuple(running, first, step + 1);
  }
  SlowWorker slow;
  for (size_t step = best_first; step < best_end; ++step) slow.steps.push_back(step);
  const double late_count = Sum(late);
  const double late_in_stretch = std::reduce(late.data() + best_first, late.data() + best_end);
  // The more places a stretch could lie in, the more it must show.
  const size_t places = late.size() - slow.steps.size() + 1;
  const bool steady = slow.steps.size() >= kFewestStepsForBlame &&
                      late_in_stretch > slow.steps.size() * 2.0 / 3 &&
                      best >= enough + std::log(places);
  const double share = std::min(late_count / late.size(), kSteadyLateShare);
  const bool frequent = late_count >= kFewestPauses && share > chance &&
                        evidence(late_count, late.size(), share) >= enough + std::log(late.size());
  if (steady && (!frequent || late_in_stretch >= late_count * 2 / 3)) return slow;
  if (!frequent) return std::nullopt;
  slow = {.pauses = true};
  for (size_t step = 0; step < late.size(); ++step) {
    if (late[step] > 0) slow.steps.push_back(step);
  }
  return slow;
}

std::vector<SlowWorker> FindSlowWorkers(const Table& compute, size_t stages) {
  const Table late = MarkLateSteps(compute, stages);
  std::vector<double> late_counts;
  std::ranges::transform(late, std::back_inserter(late_counts), Sum);
  std::vector<SlowWorker> found;
  for (size_t worker = 0; worker < late.size(); ++worker) {
    const double chance = ChanceOfLateness(late_counts, worker, stages, late[worker].size());
    if (auto slow = TestLateness(late[worker], chance, late.size())) {
      slow->worker = worker;
      found.push_back(std::move(*slow));
    }
  }
  return found;
}

// A slow worker's share of `table` over its peers', in its slow steps.
double RatioToPeers(const Table& table, const SlowWorker& slow, size_t stages) {
  const std::vector<double> peers = PeerMedians(table, slow.worker, stages);
  double own_s = 0;
  double peers_s = 0;
  for (const size_t step : slow.steps) {
    own_s += table[slow.worker][step];
    peers_s += peers[step];
  }
  return Ratio(own_s, peers_s);
}

// The measured work, with each type of the slow workers' compute scaled to their peers'.
WorkSeconds FixSlowWorkers(const WhatIfReplay& replay,
                           const std::vector<SlowWorker>& slow_workers) {
  const WorkTrace& trace = replay.trace();
  WorkSeconds work = replay.measured_work();
  for (size_t type = 0; type < kComputeTypes && !slow_workers.empty(); ++type) {
    const auto is_type = [&](WorkType other) { return static_cast<size_t>(other) == type; };
    const Table sums = SumWork(replay, work, is_type);
    Table ratios(sums.size(), std::vector<double>(trace.step_count, 1));
    for (const SlowWorker& slow : slow_workers) {
      const double ratio = RatioToPeers(sums, slow, trace.stage_count);
      for (const size_t step : slow.steps) ratios[slow.worker][step] = ratio;
    }
    for (size_t i = 0; i < work.size(); ++i) {
      if (is_type(trace.items[i].type)) work[i] /= ratios[replay.WorkerOf(i)][replay.StepOf(i)];
    }
  }
  return work;
}

void Price(const WhatIfReplay& replay, const WorkSeconds& all_fixed, SlowWorker& slow) {
  WorkSeconds work = all_fixed;
  for (size_t i = 0; i < work.size(); ++i) {
    if (replay.WorkerOf(i) == slow.worker) work[i] = replay.measured_work()[i];
  }
  const double slow_s = replay.TotalSeconds(work, slow.steps.front(), slow.steps.back() + 1);
  const double fixed_s = replay.TotalSeconds(all_fixed, slow.steps.front(), slow.steps.back() + 1);
  slow.gain = {Ratio(slow_s, fixed_s), slow_s - fixed_s};
}

// Gives each item of compute the mean of its type in its step, and in its stage if `by_stage`.
WorkSeconds EvenOut(const WhatIfReplay& replay, WorkSeconds work, bool by_stage) {
  const WorkTrace& trace = replay.trace();
  const size_t stages = by_stage ? trace.stage_count : 1;
  const auto pool = [&](size_t i) {
    return (replay.StepOf(i) * stages + replay.WorkerOf(i) % stages) * kComputeTypes +
           static_cast<size_t>(trace.items[i].type);
  };
  std::vector<double> sums(trace.step_count * stages * kComputeTypes);
  std::vector<double> counts(sums.size());
  for (size_t i = 0; i < work.size(); ++i) {
    if (!IsCompute(trace.items[i].type)) continue;
    const size_t place = pool(i);
    sums[place] += work[i];
    ++counts[place];
  }
  for (size_t i = 0; i < work.size(); ++i) {
    if (!IsCompute(trace.items[i].type)) continue;
    const size_t place = pool(i);
    work[i] = sums[place] / counts[place];
  }
  return work;
}

// Each stage's workers' total compute.
Table TotalsByStage(const Table& compute, size_t stages) {
  Table totals(stages);
  for (size_t worker = 0; worker < compute.size(); ++worker) {
    totals[worker % stages].push_back(Sum(compute[worker]));
  }
  return totals;
}

}  // namespace

WhatIfBlame BlameWork(const WhatIfReplay& replay) {
  const WorkTrace& trace = replay.trace();
  const size_t stages = trace.stage_count;
  const Table compute = SumWork(replay, replay.measured_work(), IsCompute);
  WhatIfBlame blame;
  for (const std::vector<double>& totals : TotalsByStage(compute, stages)) {
    blame.slowest_worker_ratio =
        std::max(blame.slowest_worker_ratio, Ratio(std::ranges::max(totals), Median(totals)));
  }
  if (trace.data_parallel_size > 1) blame.slow_workers = FindSlowWorkers(compute, stages);
  WorkSeconds work = FixSlowWorkers(replay, blame.slow_workers);
  for (SlowWorker& slow : blame.slow_workers) {
    slow.compute_ratio = RatioToPeers(compute, slow, stages);
    Price(replay, work, slow);
  }

  std::ranges::transform(TotalsByStage(SumWork(replay, work, IsCompute), stages),
                         std::back_inserter(blame.stage_compute_ratios), Sum);
  const double median_stage_s = Median(blame.stage_compute_ratios);
  for (double& ratio : blame.stage_compute_ratios) ratio = Ratio(ratio, median_stage_s);

  double total_s = replay.TotalSeconds(work);
  const auto gain = [&](WorkSeconds better) {
    work = std::move(better);
    const double before_s = std::exchange(total_s, replay.TotalSeconds(work));
    return Gain{Ratio(before_s, total_s), before_s - total_s};
  };
  blame.even_steps = gain(EvenOut(replay, work, /*by_stage=*/true));
  blame.even_stages = gain(EvenOut(replay, work, /*by_stage=*/false));
  blame.ideal_transfers = gain(replay.IdealWork());
  return blame;
}

}  // namespace laggard
