#include "analysis/imbalance.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>

#include "analysis/statistics.h"

namespace laggard {
namespace {

constexpr double kLeastGain = 1.05;
constexpr double kHeavyStageRatio = 1.08;
constexpr size_t kFewestStageSteps = 3;
constexpr size_t kFewestStageOperations = 200;  // where no steps are found
// A step this much longer than usual may span a gap in the record, which stages count differently.
constexpr double kLongestStageStepRatio = 3;
constexpr size_t kFewestRotatingSteps = 6;
constexpr double kMostShareOfOneRank = 0.85;
constexpr size_t kFewestStepsOfOtherRanks = 4;
// The steps that gain most are left out of the test, so a checkpoint or warm-up cannot pass it.
constexpr size_t kBestStepsIgnored = 2;
// If they gain this many times what the next one does, they are left out of the price too.
constexpr double kOneOffRatio = 5;
// Healthy GPUs differ by up to this much, and no balancing of batches would change that.
constexpr double kHealthyDifference = 0.03;

// Each member's own work in each step of a scenario.
class StepWork {
 public:
  StepWork(const MeasuredRole& role, uint32_t index, const JobReplay& replay,
           JobReplay::Durations& durations)
      : first_of_step_(role.work->launches.first_of_step),
        members_(role.timeline.members()),
        nodes_(std::span(durations).subspan(replay.WorkNode(index, 0, 0),
                                            members_ * role.work->launches.size())),
        sums_s_(members_ * steps()) {
    for (size_t step = 0; step < steps(); ++step) {
      for (size_t launch = first_of_step_[step]; launch < first_of_step_[step + 1]; ++launch) {
        for (size_t member = 0; member < members_; ++member)
          sums_s_[step * members_ + member] += nodes_[launch * members_ + member];
      }
    }
  }

  size_t steps() const { return first_of_step_.size() - 1; }
  std::span<const double> Of(size_t step) const {
    return std::span(sums_s_).subspan(step * members_, members_);
  }

  double MeanS(size_t step) const {
    double sum_s = 0;
    for (const double work_s : Of(step)) sum_s += work_s;
    return sum_s / members_;
  }

  void ScaleAll(double factor) {
    for (double& work_s : nodes_) work_s *= factor;
  }

  // Gives every member each launch's mean work, but for the small difference that it always has.
  void EvenOut() {
    std::vector<double> usual_ratio(members_);
    std::vector<double> means_s(steps());
    for (size_t step = 0; step < steps(); ++step) {
      means_s[step] = MeanS(step);
      for (size_t member = 0; member < members_; ++member) {
        usual_ratio[member] +=
            (means_s[step] > 0 ? std::clamp(Of(step)[member] / means_s[step],
                                            1 - kHealthyDifference, 1 + kHealthyDifference)
                               : 1) /
            steps();
      }
    }
    for (size_t first = 0; first < nodes_.size(); first += members_) {
      const std::span<double> launch_s = nodes_.subspan(first, members_);
      const double mean_s = std::accumulate(launch_s.begin(), launch_s.end(), 0.0) / members_;
      for (size_t member = 0; member < members_; ++member)
        launch_s[member] = mean_s * usual_ratio[member];
    }
  }

 private:
  const std::vector<uint32_t>& first_of_step_;
  size_t members_;
  std::span<double> nodes_;     // by launch and member
  std::vector<double> sums_s_;  // by step and member
};

// The rank that worked longest beyond its role's mean in one step.
struct Latest {
  uint32_t rank = kNone;
  double excess_s = 0;
  double mean_s = 0;
};

// The roles of a job take their steps together, so they are lined up by count.
void NoteLatest(const StepWork& work, const std::vector<uint32_t>& ranks,
                std::vector<Latest>& latest) {
  for (size_t step = 0; step < work.steps(); ++step) {
    const auto longest = std::ranges::max_element(work.Of(step));
    const double mean_s = work.MeanS(step);
    Latest& known = latest[step * latest.size() / work.steps()];
    if (*longest - mean_s > known.excess_s)
      known = {ranks[longest - work.Of(step).begin()], *longest - mean_s, mean_s};
  }
}

void Price(const std::vector<double>& before_s, const std::vector<double>& after_s,
           const std::vector<size_t>& steps, Delay& delay) {
  delay.measured_s = delay.alone_s = SumAt(before_s, steps);
  delay.fixed_s = delay.all_fixed_s = SumAt(after_s, steps);
}

class ImbalanceFinder {
 public:
  ImbalanceFinder(const std::vector<MeasuredRole>& roles, const JobLayout& layout,
                  const JobReplay& replay, Scenario& scenario)
      : roles_(roles),
        layout_(layout),
        replay_(replay),
        scenario_(scenario),
        leading_(LeadingRole(roles)) {}

  std::optional<Delay> FindHeavyStage() {
    const std::vector<Stage> stages = Stages();
    std::vector<double> loads;
    loads.reserve(stages.size());
    for (const Stage& stage : stages) loads.push_back(stage.load);
    const double usual_load = Median(loads);
    if (usual_load <= 0 || std::ranges::max(loads) < kHeavyStageRatio * usual_load)
      return std::nullopt;

    const Stage& heaviest = *std::ranges::max_element(stages, {}, &Stage::load);
    const MeasuredRole& role = roles_[heaviest.role];
    Delay delay =
        DelayIn(role, Pattern::kStage, role.timeline.first_judged, role.timeline.end_judged);
    const std::vector<double> before_s = replay_.StepTimes(scenario_.ends, heaviest.role);
    for (const Stage& stage : stages) {
      const std::vector<uint32_t>& ranks = roles_[stage.role].timeline.role.ranks;
      // A stage with under half the heaviest one's excess is not what sets the pace.
      if (stage.load < std::max(kHeavyStageRatio * usual_load, (usual_load + heaviest.load) / 2)) {
        delay.victims.insert(delay.victims.end(), ranks.begin(), ranks.end());
        continue;
      }
      WorkOf(stage.role).ScaleAll(usual_load / stage.load);
      delay.ranks.insert(delay.ranks.end(), ranks.begin(), ranks.end());
    }
    scenario_.ends = replay_.Run(scenario_.durations);
    const std::vector<double> after_s = replay_.StepTimes(scenario_.ends, heaviest.role);
    Price(before_s, after_s,
          OrdinarySteps(after_s, role.timeline.first_judged, role.timeline.end_judged), delay);
    std::ranges::sort(delay.ranks);
    std::ranges::sort(delay.victims);
    delay.peers = delay.victims.size();
    const double steps_s = delay.steps * Median(role.timeline.step_s);
    delay.usual_work_s = usual_load * steps_s;
    delay.excess_s = (heaviest.load - usual_load) * steps_s;
    return delay.measured_s >= kLeastGain * delay.fixed_s ? std::optional(delay) : std::nullopt;
  }

  std::optional<Delay> FindRotating() {
    const MeasuredRole& role = roles_[leading_];
    if (role.timeline.judged() < kFewestRotatingSteps) return std::nullopt;
    const std::vector<double> before_s = replay_.StepTimes(scenario_.ends, leading_);
    std::vector<Latest> latest(before_s.size());
    for (uint32_t index = 0; index < roles_.size(); ++index) {
      if (!roles_[index].work || roles_[index].timeline.members() < 2) continue;
      StepWork work = WorkOf(index);
      NoteLatest(work, roles_[index].timeline.role.ranks, latest);
      work.EvenOut();
    }
    scenario_.ends = replay_.Run(scenario_.durations);
    const std::vector<double> after_s = replay_.StepTimes(scenario_.ends, leading_);

    std::vector<size_t> late_steps;
    std::map<uint32_t, size_t> times_latest;  // by rank
    for (size_t step = role.timeline.first_judged; step < role.timeline.end_judged; ++step) {
      if (before_s[step] < kLeastGain * after_s[step] || after_s[step] <= 0) continue;
      late_steps.push_back(step);
      ++times_latest[latest[step].rank];
    }
    const auto dominates = [&](const auto& member) {
      return member.second > kMostShareOfOneRank * late_steps.size() ||
             late_steps.size() - member.second < kFewestStepsOfOtherRanks;
    };
    if (late_steps.size() < kFewestRotatingSteps || std::ranges::any_of(times_latest, dominates))
      return std::nullopt;

    Delay delay = DelayIn(role, Pattern::kRotating, late_steps.front(), late_steps.back() + 1);
    std::vector<size_t> steps = OrdinarySteps(after_s, late_steps.front(), late_steps.back() + 1);
    const auto gain_s = [&](size_t step) { return before_s[step] - after_s[step]; };
    std::ranges::sort(steps, {}, gain_s);
    const std::vector<size_t> lesser(steps.begin(), steps.end() - kBestStepsIgnored);
    if (SumAt(before_s, lesser) < kLeastGain * SumAt(after_s, lesser)) return std::nullopt;
    const double largest_gain_s = kOneOffRatio * gain_s(lesser.back());
    const auto is_one_off = [&](size_t step) { return gain_s(step) > largest_gain_s; };
    std::erase_if(steps, is_one_off);
    std::erase_if(late_steps, is_one_off);
    Price(before_s, after_s, steps, delay);
    delay.late_steps = late_steps.size();
    delay.peers = times_latest.size();
    for (const size_t step : late_steps) {
      delay.usual_work_s += latest[step].mean_s;
      delay.excess_s += latest[step].excess_s;
    }
    return delay;
  }

 private:
  struct Stage {
    uint32_t role;
    double load;  // the share of a usual step that it works
  };

  StepWork WorkOf(uint32_t role) { return {roles_[role], role, replay_, scenario_.durations}; }

  uint32_t ComponentOf(uint32_t role) const {
    return layout_.ranks()[roles_[role].timeline.role.ranks.front()].component;
  }

  std::vector<Stage> Stages() {
    std::vector<Stage> stages;
    for (uint32_t index = 0; index < roles_.size() && roles_.size() > 1; ++index) {
      const RoleTimeline& timeline = roles_[index].timeline;
      if (!roles_[index].work || !timeline.role.pipelined ||
          (timeline.steps.period == 0 && timeline.role.columns.size() < kFewestStageOperations) ||
          timeline.judged() < kFewestStageSteps || ComponentOf(index) != ComponentOf(leading_))
        continue;
      const StepWork work = WorkOf(index);
      double work_s = 0;
      double steps_s = 0;
      const double longest_s = kLongestStageStepRatio * Median(timeline.step_s);
      for (const size_t step :
           OrdinarySteps(timeline.step_s, timeline.first_judged, timeline.end_judged)) {
        if (timeline.step_s[step] > longest_s) continue;
        work_s += work.MeanS(step);
        steps_s += timeline.step_s[step];
      }
      if (steps_s > 0) stages.push_back({index, work_s / steps_s});
    }
    return stages;
  }

  const std::vector<MeasuredRole>& roles_;
  const JobLayout& layout_;
  const JobReplay& replay_;
  Scenario& scenario_;
  uint32_t leading_;
};

}  // namespace

uint32_t LeadingRole(const std::vector<MeasuredRole>& roles) {
  uint32_t leading = kNone;
  for (uint32_t index = 0; index < roles.size(); ++index) {
    if (roles[index].work &&
        (leading == kNone || roles[index].timeline.members() > roles[leading].timeline.members()))
      leading = index;
  }
  return leading;
}

std::vector<Delay> FindImbalance(const std::vector<MeasuredRole>& roles, const JobLayout& layout,
                                 const JobReplay& replay, Scenario& scenario) {
  std::vector<Delay> delays;
  if (LeadingRole(roles) == kNone) return delays;
  ImbalanceFinder finder(roles, layout, replay, scenario);
  if (std::optional<Delay> stage = finder.FindHeavyStage()) delays.push_back(std::move(*stage));
  if (std::optional<Delay> rotating = finder.FindRotating()) delays.push_back(std::move(*rotating));
  return delays;
}

}  // namespace laggard
