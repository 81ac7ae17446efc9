#include "analysis/job_analysis.h"

#include <algorithm>
#include <numeric>

#include "analysis/imbalance.h"
#include "analysis/victims.h"

namespace laggard {
namespace {

// Each costs a pass over the window.
constexpr size_t kMostDelaysWithVictims = 12;
// Their work is unknown, as at the start of a window, though no record is missing.
constexpr double kLaunchesHiddenByCut = 4;
// A job's first few steps, or a part of one, may look uneven.
constexpr double kRunsPerImbalance = 5;
constexpr uint64_t kFewestStepsOfEarlyImbalance = 10;

double JudgedSeconds(const JobReplay& replay, const Scenario& scenario,
                     const std::vector<MeasuredRole>& roles) {
  const uint32_t leading = LeadingRole(roles);
  if (leading == kNone) return 0;
  const std::vector<double> step_s = replay.StepTimes(scenario.ends, leading);
  const RoleTimeline& timeline = roles[leading].timeline;
  return std::accumulate(step_s.begin() + timeline.first_judged,
                         step_s.begin() + timeline.end_judged, 0.0);
}

}  // namespace

void JobAnalysis::Count(const JobLayout& layout, const Window& window, const Matching& matching,
                        const std::vector<bool>& counted) {
  totals_.AddOperations(layout, window, matching, counted);
  FindMismatches(layout, window, matching, mismatch_);
}

Judgement JobAnalysis::Judge(const JobLayout& layout, const Window& window, const LaneKinds& kinds,
                             Matching& matching, size_t cuts) {
  const bool slow_transfers = bandwidth_.Add(layout, matching);

  std::vector<MeasuredRole> roles =
      MeasureRoles(FindRoles(layout, window, kinds), window, matching, at_job_start_);
  at_job_start_ = false;
  for (MeasuredRole& role : roles) {
    if (!role.work || cuts == 0) continue;
    const double hidden_share = kLaunchesHiddenByCut * cuts / role.work->launches.launches.size();
    role.work->guessed_share = std::max(0.0, role.work->guessed_share - hidden_share);
  }
  totals_.AddRoles(roles);
  Judgement judgement{std::move(roles)};
  if (!RanksMeet(layout, matching)) return judgement;
  totals_.ranks_met = true;
  FindDelays(layout, window, matching, judgement, slow_transfers);
  return judgement;
}

// Each kind of fault is fixed in turn, on top of the last, so the final scenario is the ideal one.
void JobAnalysis::FindDelays(const JobLayout& layout, const Window& window,
                             const Matching& matching, Judgement& judgement, bool slow_transfers) {
  auto& [roles, excess, suspects, stragglers] = judgement;
  suspects = FindSuspects(roles, layout, window, min_cost_share_, past_, excess);
  for (const Suspect& suspect : suspects) {
    if (suspect.run.tentative) ledger_.AddTentative(suspect, roles[suspect.role]);
  }
  std::erase_if(suspects, [&](const Suspect& suspect) {
    const auto step_s = roles[suspect.role].timeline.step_s.begin();
    return suspect.run.tentative ||
           std::accumulate(step_s + suspect.run.first_step, step_s + suspect.run.end_step, 0.0) <
               shortest_run_s_;
  });

  const JobReplay replay(roles, matching);
  Scenario scenario{replay.measured(), replay.Run(replay.measured())};
  const double measured_s = JudgedSeconds(replay, scenario, roles);
  totals_.measured_s += measured_s;
  stragglers = PriceStragglers(suspects, roles, layout, replay, min_cost_share_, scenario);
  for (size_t i = 0; i < stragglers.size(); ++i) {
    if (i < kMostDelaysWithVictims && !ledger_.KnowsVictimsOf(stragglers[i].ranks.front()))
      stragglers[i].victims = FindVictims(stragglers[i], layout, window, matching);
    ledger_.Add(stragglers[i]);
  }
  for (const Delay& delay : FindImbalance(roles, layout, replay, scenario)) ledger_.Add(delay);
  if (slow_transfers) {
    const double before_s = JudgedSeconds(replay, scenario, roles);
    for (uint32_t group = 0; group < matching.groups.size(); ++group) {
      const int64_t normal_ns = matching.groups[group].normal_ns;
      if (normal_ns > 0) scenario.durations[JobReplay::TransferNode(group)] = ToSeconds(normal_ns);
    }
    scenario.ends = replay.Run(scenario.durations);
    bandwidth_.Charge(std::max(0.0, before_s - JudgedSeconds(replay, scenario, roles)));
  }
  totals_.ideal_s += JudgedSeconds(replay, scenario, roles);
  const uint32_t leading = LeadingRole(roles);
  ledger_.EndWindow(leading == kNone ? 0 : roles[leading].timeline.judged(), measured_s);
}

std::vector<Delay> JobAnalysis::Delays(const JobLayout& layout) const {
  std::vector<Delay> delays = ledger_.Delays(layout, min_cost_share_);
  std::erase_if(delays, [this](const Delay& delay) {
    return shortest_run_s_ > 0 && !delay.blames_ranks() &&
           (delay.measured_s < kRunsPerImbalance * shortest_run_s_ ||
            delay.steps < kFewestStepsOfEarlyImbalance);
  });
  return delays;
}

void JobAnalysis::Skim(const JobLayout& layout, Matching& matching) {
  bandwidth_.Add(layout, matching);
  at_job_start_ = at_job_start_ && matching.groups.empty();
}

void JobAnalysis::Finish(const JobLayout& layout) {
  totals_.ranks.resize(layout.ranks().size());
  bandwidth_.Finish();
}

}  // namespace laggard
