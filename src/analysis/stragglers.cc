#include "analysis/stragglers.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "analysis/disjoint_sets.h"
#include "analysis/statistics.h"
#include "base/parallel.h"

namespace laggard {
namespace {

// Each costs two replays of the window. Any further sets are priced by their lateness.
constexpr size_t kMostSetsReplayed = 12;
constexpr int kFewestRecurring = 6;
constexpr double kSlowPace = 1.05;
constexpr double kSplitRatio = 1.1;
constexpr size_t kStepsOfGoodWindow = 6;

using SuspectSet = std::vector<const Suspect*>;

uint32_t RankOf(const Suspect& suspect, const std::vector<MeasuredRole>& roles) {
  return roles[suspect.role].timeline.role.ranks[suspect.run.row];
}

// In each set, and among the sets, the one that is latest comes first.
std::vector<SuspectSet> JoinByHost(const std::vector<Suspect>& suspects,
                                   const std::vector<MeasuredRole>& roles,
                                   const JobLayout& layout) {
  const auto span_ns = [&](const Suspect& suspect) {
    const RoleTimeline& timeline = roles[suspect.role].timeline;
    return std::pair(timeline.StepStartNs(suspect.run.first_step),
                     timeline.step_end_ns[suspect.run.end_step - 1]);
  };
  DisjointSets together(suspects.size());
  std::map<std::string, std::vector<uint32_t>> by_host;
  for (uint32_t i = 0; i < suspects.size(); ++i) {
    const std::string& host = layout.ranks()[RankOf(suspects[i], roles)].identity.host;
    if (host.empty()) continue;
    for (const uint32_t other : by_host[host]) {
      const auto [first_ns, last_ns] = span_ns(suspects[i]);
      const auto [other_first_ns, other_last_ns] = span_ns(suspects[other]);
      const int64_t shared_ns =
          std::min(last_ns, other_last_ns) - std::max(first_ns, other_first_ns);
      if (shared_ns * 2 >= std::min(last_ns - first_ns, other_last_ns - other_first_ns))
        together.Join(i, other);
    }
    by_host[host].push_back(i);
  }
  std::vector<SuspectSet> sets;
  for (const std::vector<uint32_t>& indexes : together.Sets()) {
    SuspectSet& set = sets.emplace_back();
    for (const uint32_t index : indexes) set.push_back(&suspects[index]);
    std::ranges::stable_sort(set, std::greater{},
                             [](const Suspect* suspect) { return suspect->run.excess_s; });
  }
  std::ranges::stable_sort(sets, std::greater{},
                           [](const SuspectSet& set) { return set.front()->run.excess_s; });
  return sets;
}

// A slow GPU shows all of the work in a split slot (see Launches::MayBeSplit). This gives, for such
// slots, the share of the suspect's work that is normal.
std::map<uint32_t, double> NormalShareOfSplitSlots(const Suspect& suspect, const OwnWork& work) {
  struct Sums {
    double own_s = 0;
    double usual_s = 0;
    bool may_be_split = false;

    double ratio() const { return usual_s > 0 ? own_s / usual_s : 0; }
  };
  const std::vector<Launch>& launches = work.launches.launches;
  std::map<uint32_t, Sums> slots;
  for (const uint32_t step : suspect.run.late_steps) {
    for (uint32_t i = work.launches.first_of_step[step]; i < work.launches.first_of_step[step + 1];
         ++i) {
      Sums& sums = slots[launches[i].slot];
      sums.own_s += work.by_member[suspect.run.row][i].seconds;
      sums.usual_s += work.usual[i].seconds;
      sums.may_be_split = work.launches.MayBeSplit(i);
    }
  }
  std::vector<std::pair<double, double>> ratios_and_weights;
  ratios_and_weights.reserve(slots.size());
  for (const auto& [slot, sums] : slots)
    ratios_and_weights.emplace_back(sums.ratio(), sums.usual_s);
  const double pace = WeightedMedianInPlace(std::span(ratios_and_weights), 1.0);
  std::map<uint32_t, double> shares;
  for (const auto& [slot, sums] : slots) {
    if (sums.may_be_split && pace >= kSlowPace && sums.ratio() > kSplitRatio * pace)
      shares[slot] = 1 / pace;
  }
  return shares;
}

// Calls `visit(launch, normal_s)`.
template <typename Visit>
void ForEachLateLaunch(const Suspect& suspect, const OwnWork& work, Visit visit) {
  const std::map<uint32_t, double> split = NormalShareOfSplitSlots(suspect, work);
  for (const uint32_t step : suspect.run.late_steps) {
    const double share = suspect.normal_share.empty() ? 1 : suspect.normal_share[step];
    for (uint32_t i = work.launches.first_of_step[step]; i < work.launches.first_of_step[step + 1];
         ++i) {
      const auto slot = split.find(work.launches.launches[i].slot);
      visit(i, slot == split.end() ? share * work.usual[i].seconds
                                   : slot->second * work.by_member[suspect.run.row][i].seconds);
    }
  }
}

class Pricer {
 public:
  Pricer(const std::vector<MeasuredRole>& roles, const JobReplay& replay)
      : roles_(roles), replay_(replay) {}

  // Sets the suspects' own work to what is normal, or back to what was measured.
  void SetWork(const SuspectSet& set, bool fixed, JobReplay::Durations& durations) const {
    for (const Suspect* suspect : set) {
      if (!roles_[suspect->role].work) continue;
      ForEachLateLaunch(
          *suspect, *roles_[suspect->role].work, [&](uint32_t launch, double normal_s) {
            const JobReplay::Node node = replay_.WorkNode(suspect->role, suspect->run.row, launch);
            durations[node] = fixed ? normal_s : replay_.measured()[node];
          });
    }
  }

  // Once the straggler is fixed, its peers no longer wait in a split slot and show all of its work.
  // Left short, they would look like an imbalance.
  void LengthenPeersWork(const Suspect& lead, JobReplay::Durations& durations) const {
    const MeasuredRole& role = roles_[lead.role];
    if (!role.work) return;
    ForEachLateLaunch(lead, *role.work, [&](uint32_t launch, double normal_s) {
      if (normal_s <= role.work->usual[launch].seconds) return;
      for (size_t member = 0; member < role.timeline.members(); ++member)
        durations[replay_.WorkNode(lead.role, member, launch)] = normal_s;
    });
  }

  Delay Describe(const SuspectSet& set) const {
    const Suspect& lead = *set.front();
    const MeasuredRole& role = roles_[lead.role];
    Delay delay = DelayIn(role, lead.run.pattern, lead.run.first_step, lead.run.end_step);
    for (const Suspect* suspect : set) delay.ranks.push_back(RankOf(*suspect, roles_));
    std::ranges::sort(delay.ranks);
    delay.ranks.erase(std::ranges::unique(delay.ranks).begin(), delay.ranks.end());
    delay.against_own_past = !lead.normal_share.empty();
    delay.peers = std::ranges::count_if(role.timeline.role.ranks, [&](uint32_t rank) {
      return !std::ranges::binary_search(delay.ranks, rank);
    });
    delay.late_steps = lead.run.late_steps.size();
    delay.excess_s = lead.run.excess_s;
    if (!role.work) return delay;
    ForEachLateLaunch(lead, *role.work, [&](uint32_t launch, double normal_s) {
      const Work& work = role.work->by_member[lead.run.row][launch];
      delay.usual_work_s += normal_s;
      if (!delay.against_own_past) delay.excess_s -= normal_s - role.work->usual[launch].seconds;
      if (work.seconds < normal_s / 2 || work.host_delay_s < 0 || delay.against_own_past) return;
      delay.excess_with_side_s += work.seconds - normal_s;
      delay.host_excess_s += work.host_delay_s - role.work->usual[launch].host_delay_s;
    });
    return delay;
  }

  void PriceByLateness(const Suspect& lead, Delay& delay) const {
    const std::vector<double>& step_s = roles_[lead.role].timeline.step_s;
    delay.PriceAsBound(std::accumulate(step_s.begin() + lead.run.first_step,
                                       step_s.begin() + lead.run.end_step, 0.0));
  }

  void PriceByReplay(const SuspectSet& set, bool only_set, const Scenario& measured,
                     const Scenario& all_fixed, Delay& delay) const {
    const Suspect& lead = *set.front();
    const auto step_times = [&](const JobReplay::Ends& ends) {
      return replay_.StepTimes(ends, lead.role, lead.run.row);
    };
    const std::vector<double> all_fixed_s = step_times(all_fixed.ends);
    const std::vector<size_t> steps =
        OrdinarySteps(all_fixed_s, lead.run.first_step, lead.run.end_step);
    delay.measured_s = delay.alone_s = SumAt(step_times(measured.ends), steps);
    delay.fixed_s = delay.all_fixed_s = SumAt(all_fixed_s, steps);
    if (only_set) return;
    ParallelFor(2, [&](size_t task) {
      const bool fixed = task == 0;
      JobReplay::Durations durations = (fixed ? measured : all_fixed).durations;
      SetWork(set, fixed, durations);
      (fixed ? delay.fixed_s : delay.alone_s) = SumAt(step_times(replay_.Run(durations)), steps);
    });
  }

  // A rank that left no record passes a delay on in the job, but not in the replay. What the steps
  // took beyond the replay is then put down to the delay, up to the rank's lateness.
  void AddUnreplayed(const Suspect& lead, const Scenario& all_fixed, Delay& delay) const {
    const std::vector<size_t> steps =
        OrdinarySteps(replay_.StepTimes(all_fixed.ends, lead.role, lead.run.row),
                      lead.run.first_step, lead.run.end_step);
    const double excess_s = delay.excess_s * steps.size() / delay.steps;
    const double unreplayed_s =
        std::max(0.0, std::min(SumAt(roles_[lead.role].timeline.step_s, steps) - delay.measured_s,
                               excess_s - delay.lost_s()));
    delay.measured_s += unreplayed_s;
    delay.alone_s += unreplayed_s;
  }

 private:
  const std::vector<MeasuredRole>& roles_;
  const JobReplay& replay_;
};

}  // namespace

Delay DelayIn(const MeasuredRole& role, Pattern pattern, size_t first_step, size_t end_step) {
  const RoleTimeline& timeline = role.timeline;
  Delay delay{pattern, timeline.role.evidence};
  delay.from_start = timeline.opens_job && first_step <= timeline.first_judged;
  delay.start_ns = timeline.StepStartNs(delay.from_start ? 0 : first_step);
  delay.end_ns = timeline.step_end_ns[end_step - 1];
  delay.periodic = timeline.HasRealSteps();
  delay.well_founded = delay.periodic && timeline.judged() >= kStepsOfGoodWindow;
  delay.steps = delay.late_steps = end_step - first_step;
  delay.guessed_share = role.work ? role.work->guessed_share : 0;
  return delay;
}

std::vector<size_t> OrdinarySteps(const std::vector<double>& ideal_s, size_t first, size_t end) {
  std::vector<double> times_s(ideal_s.begin() + static_cast<std::ptrdiff_t>(first),
                              ideal_s.begin() + static_cast<std::ptrdiff_t>(end));
  const double longest_s = 1.5 * QuantileInPlace(times_s, end - first < 40 ? 0.85 : 0.95);
  const bool recur =
      std::ranges::count_if(times_s, [&](double s) { return s > longest_s; }) >= kFewestRecurring;
  std::vector<size_t> steps;
  for (size_t step = first; step < end; ++step) {
    if (ideal_s[step] <= longest_s || recur) steps.push_back(step);
  }
  return steps;
}

double SumAt(const std::vector<double>& values, const std::vector<size_t>& indexes) {
  double sum = 0;
  for (const size_t index : indexes) sum += values[index];
  return sum;
}

std::vector<Delay> PriceStragglers(const std::vector<Suspect>& suspects,
                                   const std::vector<MeasuredRole>& roles, const JobLayout& layout,
                                   const JobReplay& replay, double min_cost_share,
                                   Scenario& scenario) {
  if (suspects.empty()) return {};
  const std::vector<SuspectSet> sets = JoinByHost(suspects, roles, layout);
  const Pricer pricer(roles, replay);
  Scenario all_fixed{scenario.durations};
  for (const SuspectSet& set : sets) pricer.SetWork(set, true, all_fixed.durations);
  all_fixed.ends = replay.Run(all_fixed.durations);

  std::vector<Delay> delays;
  for (size_t i = 0; i < sets.size(); ++i) {
    Delay delay = pricer.Describe(sets[i]);
    if (roles[sets[i].front()->role].work && i < kMostSetsReplayed) {
      pricer.PriceByReplay(sets[i], sets.size() == 1, scenario, all_fixed, delay);
      if (i == 0 && std::cmp_less(layout.ranks().size(), layout.world_size())) {
        pricer.AddUnreplayed(*sets[i].front(), all_fixed, delay);
        // The wait for such a rank may also be part of a transfer, where no replay removes it.
        if (delay.lost_s() < delay.excess_s / 4 &&
            delay.excess_s > 2 * min_cost_share * delay.alone_s)
          pricer.PriceByLateness(*sets[i].front(), delay);
      }
    } else {
      pricer.PriceByLateness(*sets[i].front(), delay);
    }
    if (delay.all_fixed_s > 0 && delay.lost_s() >= min_cost_share * delay.alone_s)
      delays.push_back(std::move(delay));
  }
  for (const SuspectSet& set : sets) pricer.LengthenPeersWork(*set.front(), all_fixed.durations);
  scenario = std::move(all_fixed);
  return delays;
}

}  // namespace laggard
