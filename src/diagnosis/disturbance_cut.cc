#include "diagnosis/disturbance_cut.h"

#include <algorithm>
#include <tuple>

#include "analysis/statistics.h"
#include "base/parallel.h"
#include "base/text.h"

namespace laggard {
namespace {

// Operations that end within it, on the job's clock, are cut.
struct Hole {
  int64_t first_ns = 0;
  int64_t last_ns = 0;
};

auto ProcessOf(const Disturbance& disturbance) {
  return std::tie(disturbance.host, disturbance.pid);
}

// An operation is disturbed if the stretch touches it, the work before it, or its enqueue: a CPU
// that runs ahead of its GPU passes a delay on only later.
void AddHoles(std::span<const Disturbance> own, uint32_t rank, const Window& window,
              const Matching& matching, std::vector<Hole>& holes) {
  const std::span<const Event> events = window[rank];
  if (own.empty() || events.empty()) return;
  const auto touched_from_ns = [&](size_t i) {
    const Event& event = events[i];
    const int64_t ns =
        event.OnHostClock(std::min(event.start_ns, events[i - (i > 0 ? 1 : 0)].end_ns));
    return event.enqueue_ns == 0 || event.in_graph ? ns : std::min(ns, event.enqueue_ns);
  };
  const int64_t end_ns =
      events.back().OnHostClock(std::ranges::max(events, {}, &Event::end_ns).end_ns);
  for (const Disturbance& disturbance : own) {
    if (disturbance.end_ns < touched_from_ns(0) || disturbance.start_ns > end_ns) continue;
    std::optional<Hole> hole;
    for (size_t i = 0; i < events.size(); ++i) {
      if (events[i].OnHostClock(events[i].end_ns) < disturbance.start_ns ||
          touched_from_ns(i) > disturbance.end_ns) {
        continue;
      }
      const int64_t ns = matching.EndNs(window, rank, i);
      hole = hole ? Hole{std::min(hole->first_ns, ns), std::max(hole->last_ns, ns)} : Hole{ns, ns};
    }
    if (hole) holes.push_back(*hole);
  }
}

std::vector<Hole> Merged(std::vector<Hole> holes) {
  std::ranges::sort(holes, {}, &Hole::first_ns);
  std::vector<Hole> merged;
  for (const Hole& hole : holes) {
    if (merged.empty() || hole.first_ns > merged.back().last_ns) merged.push_back(hole);
    merged.back().last_ns = std::max(merged.back().last_ns, hole.last_ns);
  }
  return merged;
}

// The first hole that does not end before `ns`.
size_t NextHole(const std::vector<Hole>& holes, int64_t ns) {
  return std::ranges::lower_bound(holes, ns, {}, &Hole::last_ns) - holes.begin();
}

// A launch goes as a whole, and a collective on all of its ranks.
std::vector<std::vector<Event>> EventsOutside(const std::vector<Hole>& holes, const Window& window,
                                              const Matching& matching) {
  const auto is_inside = [&](uint32_t rank, size_t event) {
    const int64_t ns = matching.EndNs(window, rank, event);
    const size_t hole = NextHole(holes, ns);
    return hole < holes.size() && holes[hole].first_ns <= ns;
  };
  std::vector<bool> group_is_cut(matching.groups.size());
  for (uint32_t rank = 0; rank < window.size(); ++rank) {
    for (size_t i = 0; i < window[rank].size(); ++i) {
      const uint32_t group = matching.group_of[rank][i];
      if (group != kNone && is_inside(rank, i)) group_is_cut[group] = true;
    }
  }
  std::vector<std::vector<Event>> kept(window.size());
  ParallelFor(window.size(), [&](size_t rank) {
    const std::span<const Event> events = window[rank];
    bool after_cut = false;
    for (size_t first = 0, end = 0; first < events.size(); first = end) {
      end = LaunchEnd(events, first);
      bool is_cut = false;
      for (size_t i = first; i < end; ++i) {
        const uint32_t group = matching.group_of[rank][i];
        is_cut = is_cut || (group == kNone ? is_inside(rank, i) : group_is_cut[group]);
      }
      for (size_t i = first; i < end && !is_cut; ++i) {
        kept[rank].push_back(events[i]);
        kept[rank].back().follows_gap |= after_cut && i == first;
      }
      after_cut = is_cut;
    }
  });
  return kept;
}

// From the end of a rank's last operation before each hole to that of its last one inside: the
// median over the ranks, since all must be shifted alike for their enqueue times to compare.
std::vector<int64_t> LengthsNs(const std::vector<Hole>& holes, const Window& window,
                               const Matching& matching) {
  std::vector<std::vector<int64_t>> lengths_ns(holes.size());
  for (uint32_t rank = 0; rank < window.size(); ++rank) {
    std::vector<int64_t> own_ns(holes.size());
    for (size_t i = 0; i < window[rank].size(); ++i) {
      const int64_t ns = matching.EndNs(window, rank, i);
      const size_t hole = NextHole(holes, ns);
      if (hole == holes.size() || ns < holes[hole].first_ns) continue;
      const Event& event = window[rank][i];
      own_ns[hole] += event.end_ns - (i == 0 ? event.start_ns : window[rank][i - 1].end_ns);
    }
    for (size_t hole = 0; hole < holes.size(); ++hole)
      lengths_ns[hole].push_back(std::max<int64_t>(0, own_ns[hole]));
  }
  std::vector<int64_t> medians_ns(holes.size());
  std::ranges::transform(lengths_ns, medians_ns.begin(), MedianInPlace<int64_t>);
  return medians_ns;
}

void CloseGaps(const std::vector<Hole>& holes, const std::vector<int64_t>& lengths_ns,
               UndisturbedWindow& cut) {
  std::vector<int64_t> before_ns(holes.size() + 1);
  for (size_t hole = 0; hole < holes.size(); ++hole)
    before_ns[hole + 1] = before_ns[hole] + lengths_ns[hole];
  ParallelFor(cut.window.size(), [&](size_t rank) {
    for (size_t i = 0; i < cut.window[rank].size(); ++i) {
      const int64_t shift_ns = before_ns[NextHole(holes, cut.matching.EndNs(cut.window, rank, i))];
      Event& event = cut.window[rank][i];
      event.start_ns -= shift_ns;
      event.end_ns -= shift_ns;
      event.enqueue_ns -= event.enqueue_ns == 0 ? 0 : shift_ns;
    }
  });
}

}  // namespace

DisturbanceCutter::DisturbanceCutter(std::vector<Disturbance> disturbances)
    : disturbances_(std::move(disturbances)) {
  std::ranges::sort(disturbances_, {}, ProcessOf);
}

void DisturbanceCutter::Add(const Disturbance& disturbance) {
  disturbances_.insert(
      std::ranges::upper_bound(disturbances_, ProcessOf(disturbance), {}, ProcessOf), disturbance);
}

std::span<const Disturbance> DisturbanceCutter::Of(const RankIdentity& rank) const {
  return std::ranges::equal_range(disturbances_, std::tie(rank.host, rank.pid), {}, ProcessOf);
}

std::optional<UndisturbedWindow> DisturbanceCutter::Cut(const JobLayout& layout,
                                                        const Window& window,
                                                        const Matching& matching,
                                                        ClockAlignment clocks) {
  std::vector<Hole> holes;
  for (uint32_t rank = 0; rank < window.size() && !disturbances_.empty(); ++rank)
    AddHoles(Of(layout.ranks()[rank].identity), rank, window, matching, holes);
  if (holes.empty()) return std::nullopt;
  holes = Merged(std::move(holes));

  UndisturbedWindow cut{EventsOutside(holes, window, matching)};
  cut.window.assign(cut.events.begin(), cut.events.end());
  cut.cuts = holes.size();
  cut.matching = Match(layout, cut.window);
  clocks.Update(layout, cut.window, cut.matching);
  const std::vector<int64_t> lengths_ns = LengthsNs(holes, window, matching);
  CloseGaps(holes, lengths_ns, cut);
  for (size_t i = 0; i < holes.size(); ++i) lengths_ns_[holes[i].last_ns] += lengths_ns[i];
  return cut;
}

void DisturbanceCutter::Explain(JobReport& report) const {
  const auto left_out_s = [this](int64_t from_ns, int64_t to_ns) {
    int64_t sum_ns = 0;
    for (const auto& [end_ns, ns] : lengths_ns_)
      sum_ns += end_ns > from_ns && end_ns < to_ns ? ns : 0;
    return ToSeconds(sum_ns);
  };
  const double all_s = left_out_s(INT64_MIN, INT64_MAX);
  if (all_s == 0) return;
  // Their loss was set against the time from their start to their end.
  for (Finding& finding : report.findings) {
    if (!finding.slow_operation || !finding.speedup_if_fixed || finding.end_ns <= finding.start_ns)
      continue;
    const double span_s = ToSeconds(*finding.end_ns - finding.start_ns.value_or(0));
    const double judged_s = span_s - left_out_s(finding.start_ns.value_or(0), *finding.end_ns);
    if (judged_s <= 0 || judged_s == span_s) continue;
    const double lost_share = (1 - 1 / *finding.speedup_if_fixed) * span_s / judged_s;
    finding.speedup_if_fixed =
        1 / (1 - std::min(lost_share, finding.slow_operation->bandwidth_drop));
  }
  report.blind_spots.push_back(
      FormatDuration(all_s) +
      " in which a burst of profiling may have slowed some ranks, neither judged nor priced.");
  if (!report.no_verdict.empty() && report.collectives_matched > 0)
    report.no_verdict = "Too little of the job lies outside the bursts of profiling.";
}

}  // namespace laggard
