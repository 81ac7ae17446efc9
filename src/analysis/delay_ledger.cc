#include "analysis/delay_ledger.h"

#include <algorithm>
#include <iterator>
#include <set>

#include "analysis/stragglers.h"

namespace laggard {
namespace {

// Up to this many windows, a straggler must show in most of them.
constexpr size_t kFewWindows = 6;
// With no more stragglers than this in all, one good window or two poor ones are enough for each.
constexpr size_t kFewStragglers = 3;
constexpr size_t kRanksPerChanceStraggler = 100;
// Imbalance lies in the workload, so it must show in this share of the job's time, or this long.
constexpr double kLeastStageShare = 0.4;
constexpr double kLeastRotatingShare = 0.15;
constexpr double kLongImbalanceS = 600;

std::vector<uint32_t> Union(const std::vector<uint32_t>& a, const std::vector<uint32_t>& b) {
  std::vector<uint32_t> both;
  std::ranges::set_union(a, b, std::back_inserter(both));
  return both;
}

bool Names(const std::vector<Delay>& delays, uint32_t rank) {
  return std::ranges::any_of(
      delays, [&](const Delay& delay) { return std::ranges::binary_search(delay.ranks, rank); });
}

void Merge(const Delay& from, Delay& into) {
  if (from.lost_s() > into.lost_s() && from.blames_ranks()) into.pattern = from.pattern;
  // The steps around a window's edge are not judged, so a break of a few is no break.
  const double step_s = from.measured_s / std::max<uint64_t>(from.steps, 1);
  const int64_t break_ns =
      std::max(from.start_ns, into.start_ns) - std::min(from.end_ns, into.end_ns);
  into.episodes += from.episodes - (ToSeconds(break_ns) <= 4 * step_s ? 1 : 0);
  into.ranks = Union(into.ranks, from.ranks);
  if (!std::ranges::includes(into.victims, from.victims))
    into.victims = Union(into.victims, from.victims);
  into.start_ns = std::min(into.start_ns, from.start_ns);
  into.end_ns = std::max(into.end_ns, from.end_ns);
  into.well_founded |= from.well_founded;
  into.from_start |= from.from_start;
  into.cost_is_bound |= from.cost_is_bound;
  into.guessed_share = (into.guessed_share * into.steps + from.guessed_share * from.steps) /
                       (into.steps + from.steps);
  into.steps += from.steps;
  into.late_steps += from.late_steps;
  for (double Delay::* sum :
       {&Delay::excess_s, &Delay::usual_work_s, &Delay::excess_with_side_s, &Delay::host_excess_s,
        &Delay::measured_s, &Delay::fixed_s, &Delay::alone_s, &Delay::all_fixed_s}) {
    into.*sum += from.*sum;
  }
}

}  // namespace

void DelayLedger::Tally::Add(const Delay& delay, size_t window) {
  if (windows == 0) {
    sum = delay;
  } else {
    Merge(delay, sum);
  }
  windows += windows == 0 || window != last_window ? 1 : 0;
  last_window = window;
}

void DelayLedger::Add(const Delay& delay) {
  if (delay.blames_ranks()) {
    for (const uint32_t rank : delay.ranks) stragglers_[rank].Add(delay, windows_);
  } else if (delay.pattern == Pattern::kStage) {
    // The ranks change only for a window longer than all before, so one odd window adds no stage.
    Tally& stage = stages_[delay.ranks.front()];
    const std::vector<uint32_t> ranks =
        stage.windows == 0 || delay.measured_s > stage.sum.measured_s ? delay.ranks
                                                                      : stage.sum.ranks;
    stage.Add(delay, windows_);
    stage.sum.ranks = ranks;
  } else {
    rotating_.Add(delay, windows_);
  }
}

void DelayLedger::AddTentative(const Suspect& suspect, const MeasuredRole& role) {
  const LateRun& run = suspect.run;
  Delay delay = DelayIn(role, Pattern::kPauses, run.late_steps.front(), run.late_steps.back() + 1);
  delay.ranks = {role.timeline.role.ranks[run.row]};
  delay.peers = role.timeline.members() - 1;
  delay.late_steps = run.late_steps.size();
  delay.excess_s = run.excess_s;
  pauses_[delay.ranks.front()].Add(delay, windows_);
}

bool DelayLedger::KnowsVictimsOf(uint32_t rank) const {
  const auto entry = stragglers_.find(rank);
  return entry != stragglers_.end() && entry->second.windows > 1 &&
         !entry->second.sum.victims.empty();
}

int64_t DelayLedger::LastPauseNs(uint32_t rank) const {
  const auto entry = pauses_.find(rank);
  return entry == pauses_.end() ? 0 : entry->second.sum.end_ns;
}

void DelayLedger::EndWindow(size_t judged_steps, double judged_s) {
  ++windows_;
  steps_ += judged_steps;
  judged_s_ += judged_s;
}

// The ranks of one host may be late together, so the other hosts' are the yardstick.
bool DelayLedger::Persists(uint32_t rank, const JobLayout& layout,
                           size_t all_windows_flagged) const {
  const Tally& own = stragglers_.at(rank);
  if (windows_ <= kFewWindows && own.windows * 2 > windows_) return true;
  size_t companions = own.sum.ranks.size();
  size_t companions_flagged = 0;
  for (const uint32_t other : own.sum.ranks) {
    const size_t windows = stragglers_.at(other).windows;
    if (windows > 3 * own.windows) return false;
    companions_flagged += windows;
  }
  const size_t ranks = layout.ranks().size();
  const size_t others = stragglers_.size() - companions;
  if ((own.sum.well_founded || own.windows > 1) &&
      others < std::max(kFewStragglers, ranks / kRanksPerChanceStraggler) && companions < ranks)
    return true;
  if (companions == ranks) {
    companions = 1;
    companions_flagged = own.windows;
  }
  return PausesStandOut(own.windows, windows_, all_windows_flagged - companions_flagged,
                        windows_ * (ranks - companions), ranks);
}

void DelayLedger::AddStragglers(const JobLayout& layout, std::vector<Delay>& delays) const {
  size_t flagged = 0;
  for (const auto& [rank, tally] : stragglers_) flagged += tally.windows;
  std::vector<uint32_t> ranks;
  for (const auto& [rank, tally] : stragglers_) {
    if (Persists(rank, layout, flagged)) ranks.push_back(rank);
  }
  std::vector<uint32_t> by_cost = ranks;
  std::ranges::stable_sort(by_cost, std::greater{},
                           [&](uint32_t rank) { return stragglers_.at(rank).sum.lost_s(); });
  for (const uint32_t rank : by_cost) {
    if (Names(delays, rank)) continue;
    Delay delay = stragglers_.at(rank).sum;
    std::erase_if(delay.ranks, [&](uint32_t other) {
      return !std::ranges::binary_search(ranks, other) || Names(delays, other);
    });
    delays.push_back(std::move(delay));
  }
}

void DelayLedger::AddRarePauses(size_t rank_count, double min_cost_share,
                                std::vector<Delay>& delays) const {
  size_t all_pauses = 0;
  for (const auto& [rank, tally] : pauses_) all_pauses += tally.sum.late_steps;
  for (const auto& [rank, tally] : pauses_) {
    Delay delay = tally.sum;
    if (tally.windows < 2 ||
        !PausesStandOut(delay.late_steps, steps_, all_pauses - delay.late_steps,
                        steps_ * (rank_count - 1), rank_count))
      continue;
    // From the first pause to the last there is one quiet stretch fewer than there are pauses.
    delay.PriceAsBound(ToSeconds(delay.end_ns - delay.start_ns) * delay.late_steps /
                       (delay.late_steps - 1));
    delay.steps = delay.episodes = 1;
    if (!Names(delays, rank) && delay.lost_s() >= min_cost_share * delay.measured_s)
      delays.push_back(std::move(delay));
  }
}

void DelayLedger::AddImbalance(std::vector<Delay>& delays) const {
  const auto lasts = [&](const Tally& tally, double share) {
    return tally.windows > 0 &&
           (windows_ == 1 || tally.sum.measured_s >= std::min(share * judged_s_, kLongImbalanceS));
  };
  const auto stage = std::ranges::max_element(
      stages_, {}, [](const auto& entry) { return entry.second.sum.measured_s; });
  if (stage != stages_.end() && lasts(stage->second, kLeastStageShare))
    delays.push_back(stage->second.sum);
  if (lasts(rotating_, kLeastRotatingShare)) delays.push_back(rotating_.sum);
}

std::vector<Delay> DelayLedger::Delays(const JobLayout& layout, double min_cost_share) const {
  std::vector<Delay> delays;
  AddStragglers(layout, delays);
  AddRarePauses(layout.ranks().size(), min_cost_share, delays);
  AddImbalance(delays);
  std::erase_if(delays,
                [](const Delay& delay) { return delay.fixed_s <= 0 || delay.alone_s <= 0; });

  std::set<uint32_t> origins;
  for (const Delay& delay : delays) {
    if (delay.blames_ranks()) origins.insert(delay.ranks.begin(), delay.ranks.end());
  }
  for (Delay& delay : delays) {
    std::erase_if(delay.victims, [&](uint32_t rank) {
      return origins.contains(rank) || std::ranges::binary_search(delay.ranks, rank);
    });
  }
  return delays;
}

}  // namespace laggard
