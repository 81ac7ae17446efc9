#include <algorithm>
#include <cmath>

#include "analysis/chart_parts.h"
#include "analysis/excess.h"
#include "base/parallel.h"
#include "model/chart_bins.h"

namespace laggard {
namespace {

// The part of one of a role's steps that lies in one bin.
struct StepInBin {
  size_t step = 0;
  size_t bin = 0;
  float share = 0;
};

// Each is some whole steps of the largest role.
std::vector<LatenessBin> EmptyBins(const RoleTimeline& timeline, size_t ranks) {
  const size_t count = std::min(timeline.judged(), MostLatenessBins(ranks));
  std::vector<LatenessBin> bins;
  for (size_t i = 0; i < count; ++i) {
    const size_t last = timeline.first_judged + (i + 1) * timeline.judged() / count - 1;
    const int64_t start_ns =
        bins.empty() ? timeline.StepStartNs(timeline.first_judged) : bins.back().end_ns;
    if (timeline.step_end_ns[last] > start_ns)
      bins.push_back({start_ns, timeline.step_end_ns[last],
                      std::vector<int16_t>(ranks, LatenessBin::kUnknown)});
  }
  return bins;
}

std::vector<StepInBin> PlaceSteps(const RoleTimeline& timeline,
                                  const std::vector<LatenessBin>& bins) {
  std::vector<StepInBin> parts;
  for (size_t step = timeline.first_judged; step < timeline.end_judged; ++step) {
    const int64_t start_ns = timeline.StepStartNs(step);
    const int64_t end_ns = timeline.step_end_ns[step];
    for (auto bin = std::ranges::upper_bound(bins, start_ns, {}, &LatenessBin::end_ns);
         end_ns > start_ns && bin != bins.end() && bin->start_ns < end_ns; ++bin) {
      const int64_t shared_ns = std::min(end_ns, bin->end_ns) - std::max(start_ns, bin->start_ns);
      parts.push_back({step, static_cast<size_t>(bin - bins.begin()),
                       static_cast<float>(shared_ns) / (end_ns - start_ns)});
    }
  }
  return parts;
}

// A role that is slow as a whole shows nothing against itself, so its own past counts too.
std::vector<float> ExcessOverOwnPast(const Judgement& judgement, uint32_t role) {
  const auto suspect = std::ranges::find_if(judgement.suspects, [&](const Suspect& one) {
    return one.role == role && !one.normal_share.empty();
  });
  if (suspect == judgement.suspects.end()) return {};
  const std::vector<double> work_s = UsualWorkByStep(*judgement.roles[role].work);
  std::vector<float> excess_s(work_s.size());
  for (size_t step = 0; step < work_s.size(); ++step)
    excess_s[step] = work_s[step] * (1 - suspect->normal_share[step]);
  return excess_s;
}

// A rank that left no record of a step has no excess in it, and that is not being on time.
bool Recorded(const RoleTimeline& timeline, size_t member, size_t step) {
  for (size_t column = timeline.steps.first_column[step];
       column < timeline.steps.first_column[step + 1]; ++column) {
    if (timeline.role.EventAt(member, column) != kNone) return true;
  }
  return false;
}

void AddRole(const Judgement& judgement, uint32_t role, std::vector<LatenessBin>& bins) {
  const RoleTimeline& timeline = judgement.roles[role].timeline;
  const std::optional<ExcessTable>& table = judgement.excess[role];
  const std::vector<float> over_past_s = ExcessOverOwnPast(judgement, role);
  if (timeline.role.evidence == Evidence::kNothing || (!table && over_past_s.empty())) return;
  const std::vector<StepInBin> parts = PlaceSteps(timeline, bins);
  ParallelFor(timeline.members(), [&](size_t member) {
    std::vector<float> excess_s(bins.size());
    std::vector<float> watched_s(bins.size());
    for (const auto& [step, bin, share] : parts) {
      if (!Recorded(timeline, member, step)) continue;
      excess_s[bin] += share * ((table ? table->At(member, step) : 0) +
                                (over_past_s.empty() ? 0 : over_past_s[step]));
      watched_s[bin] += share * timeline.step_s[step];
    }
    for (size_t bin = 0; bin < bins.size(); ++bin) {
      if (watched_s[bin] <= 0) continue;
      bins[bin].by_rank[timeline.role.ranks[member]] = static_cast<int16_t>(
          std::clamp(excess_s[bin] / watched_s[bin], -1.0F, 1.0F) * LatenessBin::kUnitsPerShare);
    }
  });
}

}  // namespace

std::vector<LatenessBin> ChartLateness(const JudgedWindow& judged) {
  const Judgement& judgement = judged.judgement;
  if (judgement.excess.empty()) return {};
  std::vector<LatenessBin> bins = EmptyBins(LargestTimeline(judgement), judged.window.size());
  for (uint32_t role = 0; role < judgement.roles.size(); ++role) AddRole(judgement, role, bins);
  std::erase_if(bins, [](const LatenessBin& bin) {
    return std::ranges::all_of(bin.by_rank,
                               [](int16_t units) { return units == LatenessBin::kUnknown; });
  });
  return bins;
}

}  // namespace laggard
