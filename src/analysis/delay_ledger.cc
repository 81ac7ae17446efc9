#include "analysis/delay_ledger.h"

#include <algorithm>
#include <iterator>
#include <set>

#include "analysis/stragglers.h"

namespace laggard {
namespace {

bool BlamesRanks(const Delay& delay) {
  return delay.pattern == Pattern::kSteady || delay.pattern == Pattern::kPauses;
}

std::vector<uint32_t> Union(const std::vector<uint32_t>& a, const std::vector<uint32_t>& b) {
  std::vector<uint32_t> both;
  std::ranges::set_union(a, b, std::back_inserter(both));
  return both;
}

bool SameFault(const Delay& a, const Delay& b) {
  if (!BlamesRanks(a) || !BlamesRanks(b)) return a.pattern == b.pattern;
  return Union(a.ranks, b.ranks).size() < a.ranks.size() + b.ranks.size();
}

void Merge(const Delay& from, Delay& into) {
  if (from.lost_s() > into.lost_s() && BlamesRanks(from)) into.pattern = from.pattern;
  // The steps around a window's edge are not judged, so a break of a few is no break.
  const double step_s = from.measured_s / std::max<uint64_t>(from.steps, 1);
  const int64_t break_ns =
      std::max(from.start_ns, into.start_ns) - std::min(from.end_ns, into.end_ns);
  into.episodes += from.episodes - (ToSeconds(break_ns) <= 4 * step_s ? 1 : 0);
  into.ranks = Union(into.ranks, from.ranks);
  into.victims = Union(into.victims, from.victims);
  into.start_ns = std::min(into.start_ns, from.start_ns);
  into.end_ns = std::max(into.end_ns, from.end_ns);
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

void AddTo(std::vector<Delay>& delays, Delay delay) {
  const auto same =
      std::ranges::find_if(delays, [&](const Delay& known) { return SameFault(known, delay); });
  if (same == delays.end()) {
    delays.push_back(std::move(delay));
  } else {
    Merge(delay, *same);
  }
}

}  // namespace

void DelayLedger::Add(Delay delay) { AddTo(delays_, std::move(delay)); }

void DelayLedger::AddTentative(const Suspect& suspect, const MeasuredRole& role) {
  const LateRun& run = suspect.run;
  Delay delay = DelayIn(role, Pattern::kPauses, run.late_steps.front(), run.late_steps.back() + 1);
  delay.ranks = {role.timeline.role.ranks[run.row]};
  delay.peers = role.timeline.members() - 1;
  delay.late_steps = run.late_steps.size();
  delay.excess_s = run.excess_s;
  delay.cost_is_bound = true;
  const auto [entry, is_new] = pauses_.try_emplace(delay.ranks.front(), delay);
  if (!is_new) Merge(delay, entry->second);
}

void DelayLedger::EndWindow(size_t judged_steps) {
  ++windows_;
  steps_ += judged_steps;
}

std::vector<Delay> DelayLedger::Delays(size_t rank_count, double min_cost_share) const {
  std::vector<Delay> delays = delays_;
  size_t all_pauses = 0;
  for (const auto& [rank, delay] : pauses_) all_pauses += delay.late_steps;
  for (auto [rank, delay] : pauses_) {
    if (windows_ < 2 || !PausesStandOut(delay.late_steps, steps_, all_pauses - delay.late_steps,
                                        steps_ * (rank_count - 1), rank_count))
      continue;
    // From the first pause to the last there is one quiet stretch fewer than there are pauses.
    delay.measured_s = delay.alone_s =
        ToSeconds(delay.end_ns - delay.start_ns) * delay.late_steps / (delay.late_steps - 1);
    delay.fixed_s = delay.all_fixed_s =
        std::max(delay.measured_s - delay.excess_s, delay.measured_s / 10);
    delay.steps = delay.episodes = 1;
    const bool known =
        std::ranges::any_of(delays, [&](const Delay& other) { return SameFault(other, delay); });
    if (!known && delay.lost_s() >= min_cost_share * delay.measured_s)
      delays.push_back(std::move(delay));
  }

  std::set<uint32_t> origins;
  for (const Delay& delay : delays) {
    if (BlamesRanks(delay)) origins.insert(delay.ranks.begin(), delay.ranks.end());
  }
  for (Delay& delay : delays) {
    std::erase_if(delay.victims, [&](uint32_t rank) {
      return origins.contains(rank) || std::ranges::binary_search(delay.ranks, rank);
    });
  }
  return delays;
}

}  // namespace laggard
