#include "analysis/suspects.h"

#include <algorithm>
#include <optional>

#include "analysis/excess.h"
#include "analysis/statistics.h"

namespace laggard {
namespace {

// Without a timeline, lateness includes what overlap hides, so it must be this much larger.
constexpr double kCautionWithoutTimeline = 3.5;
constexpr double kLoudestEcho = 0.33;
constexpr size_t kStepsOfOwnPast = 5;
constexpr size_t kMostRolesCompared = 16;

// A role's usual work in each step, over what it was at first.
struct Growth {
  uint32_t role = 0;
  std::vector<double> work_s;
  std::vector<double> ratio;
};

std::optional<Growth> GrowthOf(uint32_t index, const MeasuredRole& role, OwnPast& past) {
  const RoleTimeline& timeline = role.timeline;
  if (!role.work || timeline.steps.period == 0 || timeline.judged() < kStepsOfOwnPast)
    return std::nullopt;
  Growth growth{index, UsualWorkByStep(*role.work)};
  std::vector<double> first_s;
  for (size_t step = timeline.first_judged; first_s.size() < kStepsOfOwnPast; ++step) {
    first_s.push_back(growth.work_s[step] / timeline.steps.Width(step));
  }
  const double past_s =
      past.try_emplace({timeline.role.ranks.front(), timeline.steps.period}, MedianInPlace(first_s))
          .first->second;
  if (past_s <= 0) return std::nullopt;
  for (size_t step = 0; step < growth.work_s.size(); ++step) {
    growth.ratio.push_back(growth.work_s[step] / timeline.steps.Width(step) / past_s);
  }
  return growth;
}

bool LiesOnOneHost(const Role& role, const JobLayout& layout) {
  const std::string& host = layout.ranks()[role.ranks.front()].identity.host;
  return role.ranks.size() == 1 ||
         (!host.empty() && std::ranges::all_of(role.ranks, [&](uint32_t rank) {
           return layout.ranks()[rank].identity.host == host;
         }));
}

// Row 0 is `own`. The roles of a job take their steps together, so they are lined up by count.
ExcessTable GrowthTable(const Growth& own, const std::vector<const Growth*>& others,
                        const RoleTimeline& timeline) {
  ExcessTable table(1 + others.size(), timeline.step_s, timeline.first_judged, timeline.end_judged);
  for (size_t step = 0; step < own.ratio.size(); ++step) {
    const double past_s = own.ratio[step] > 0 ? own.work_s[step] / own.ratio[step] : 0;
    table.Row(0)[step] = own.work_s[step];
    for (size_t i = 0; i < others.size(); ++i) {
      table.Row(i + 1)[step] =
          past_s * others[i]->ratio[step * others[i]->ratio.size() / own.ratio.size()];
    }
  }
  table.CentreOnPeers();
  return table;
}

void AddSlowedRoles(const std::vector<MeasuredRole>& roles, const JobLayout& layout,
                    double min_share, OwnPast& past, std::vector<Suspect>& suspects) {
  std::vector<Growth> growths;
  for (uint32_t index = 0; index < roles.size(); ++index) {
    if (std::optional<Growth> growth = GrowthOf(index, roles[index], past))
      growths.push_back(std::move(*growth));
  }
  const auto component = [&](const Growth& growth) {
    return layout.ranks()[roles[growth.role].timeline.role.ranks.front()].component;
  };
  for (const Growth& own : growths) {
    const RoleTimeline& timeline = roles[own.role].timeline;
    if (!LiesOnOneHost(timeline.role, layout)) continue;
    std::vector<const Growth*> others;
    for (const Growth& other : growths) {
      const auto [fewer, more] = std::minmax({own.ratio.size(), other.ratio.size()});
      if (&other != &own && more - fewer <= 1 + fewer / 8 && component(other) == component(own) &&
          others.size() < kMostRolesCompared)
        others.push_back(&other);
    }
    const ExcessTable table = GrowthTable(own, others, timeline);
    for (LateRun& run : FindLateRuns(table, min_share)) {
      if (run.row != 0 || run.tentative) continue;
      // Its peers getting faster is no fault of its own.
      std::vector<double> ratios;
      std::vector<double> normal_share(own.work_s.size(), 1);
      for (const uint32_t step : run.late_steps) {
        ratios.push_back(own.ratio[step]);
        if (own.work_s[step] > 0) normal_share[step] = 1 - table.At(0, step) / own.work_s[step];
      }
      if (MedianInPlace(ratios) < 1 + min_share) continue;
      for (run.row = 0; run.row < timeline.members(); ++run.row)
        suspects.push_back({own.role, run, normal_share});
    }
  }
}

// The share of a suspect's lateness that lies in its worst slot. Split slots count as one.
double WorstSlotShare(const OwnWork& work, const LateRun& run) {
  std::map<uint32_t, double> by_slot_s;
  double worst_s = 0;
  for (const uint32_t step : run.late_steps) {
    for (uint32_t i = work.launches.first_of_step[step]; i < work.launches.first_of_step[step + 1];
         ++i)
      by_slot_s[work.launches.MayBeSplit(i) ? kNone : work.launches.launches[i].slot] +=
          work.by_member[run.row][i].seconds - work.usual[i].seconds;
  }
  for (const auto& [slot, excess_s] : by_slot_s) worst_s = std::max(worst_s, excess_s);
  return worst_s / run.excess_s;
}

// A straggler distorts its victims' work wherever overlap was learned wrong, and with it the role's
// median. So a small lateness in one slot, beside a far later rank of the same role, is no fault.
void DropEchoes(const MeasuredRole& role, std::vector<LateRun>& runs) {
  if (!role.work || runs.size() < 2) return;
  const LateRun lead = *std::ranges::max_element(runs, {}, &LateRun::excess_s);
  std::erase_if(runs, [&](const LateRun& run) {
    const uint32_t first = std::max(run.first_step, lead.first_step);
    const uint32_t end = std::min(run.end_step, lead.end_step);
    const bool meanwhile = end > first && (end - first) * 2 > run.end_step - run.first_step;
    return meanwhile && !lead.tentative && run.excess_s < kLoudestEcho * lead.excess_s &&
           WorstSlotShare(*role.work, run) > 0.5;
  });
}

}  // namespace

std::vector<Suspect> FindSuspects(const std::vector<MeasuredRole>& roles, const JobLayout& layout,
                                  const Window& window, double min_cost_share, OwnPast& past,
                                  std::vector<std::optional<ExcessTable>>& excess) {
  excess.assign(roles.size(), std::nullopt);
  std::vector<Suspect> suspects;
  for (uint32_t index = 0; index < roles.size(); ++index) {
    const MeasuredRole& role = roles[index];
    if (role.timeline.members() < 2) continue;
    const double min_share = min_cost_share * (role.work ? 1 : kCautionWithoutTimeline);
    const ExcessTable& table = excess[index].emplace(MeasureExcess(role, layout, window));
    std::vector<LateRun> runs = FindLateRuns(table, min_share);
    DropEchoes(role, runs);
    for (LateRun& run : runs) {
      if (run.tentative ? !role.work : role.waits && role.waits->MayPassOn(role.timeline, run))
        continue;
      suspects.push_back({index, std::move(run)});
    }
  }
  if (roles.size() > 1) AddSlowedRoles(roles, layout, min_cost_share, past, suspects);
  return suspects;
}

}  // namespace laggard
