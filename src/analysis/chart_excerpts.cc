#include <algorithm>

#include "analysis/aligned_timeline.h"
#include "analysis/chart_parts.h"

namespace laggard {
namespace {

using Topic = Excerpt::Topic;

constexpr size_t kMostExcerpts = 16;
constexpr size_t kMostTriedInWindow = 4;  // of each topic
constexpr size_t kMostRows = 8;
constexpr size_t kMostOperationsInRow = 600;
constexpr size_t kStepsShown = 3;
// An excerpt gives way only to a far better one, so a lasting fault costs one pass.
constexpr double kBetterRatio = 2;

// A few of a role's steps about `middle`, and fewer where they are long.
Excerpt StepsAbout(const RoleTimeline& timeline, size_t middle) {
  const size_t width = std::max<size_t>(1, timeline.steps.Width(middle));
  const size_t count =
      std::min(timeline.judged(), std::clamp<size_t>(kMostOperationsInRow / width, 1, kStepsShown));
  const size_t first = std::clamp(middle - std::min(middle, count / 2), timeline.first_judged,
                                  timeline.end_judged - count);
  const auto ends = timeline.step_end_ns.begin() + first;
  return {.start_ns = timeline.StepStartNs(first),
          .end_ns = ends[count - 1],
          .step_ends_ns = {ends, ends + count}};
}

void AddRow(uint32_t rank, Excerpt& excerpt) {
  if (excerpt.rows.size() < kMostRows &&
      std::ranges::count(excerpt.rows, rank, &ExcerptRow::rank) == 0)
    excerpt.rows.push_back({rank});
}

// Ends the excerpt early where a row would be too long.
void FillRows(const JudgedWindow& judged, Excerpt& excerpt) {
  const std::vector<bool> all(judged.layout.communicators().size(), true);
  for (ExcerptRow& row : excerpt.rows) {
    for (const AlignedOperation& one : AlignOperations(row.rank, judged.layout, judged.window,
                                                       judged.matching, judged.clocks, all)) {
      if (one.timing != Timing::kTrusted || !one.start_ns || !one.end_ns ||
          *one.end_ns <= excerpt.start_ns || *one.start_ns >= excerpt.end_ns)
        continue;
      if (row.operations.size() == kMostOperationsInRow) {
        excerpt.end_ns = *one.start_ns;
        break;
      }
      const int64_t wait_ns = std::max<int64_t>(0, one.wait_ns.value_or(0));
      row.operations.push_back({*one.start_ns - excerpt.start_ns, wait_ns,
                                *one.end_ns - *one.start_ns - wait_ns, one.communicator, one.bytes,
                                one.function});
    }
  }
  std::erase_if(excerpt.rows, [](const ExcerptRow& row) { return row.operations.empty(); });
}

// The origin, a rank of each link of the chain, and peers that the chain does not reach.
std::optional<Excerpt> LateRankExcerpt(const JudgedWindow& judged, const Delay& delay) {
  const Judgement& judgement = judged.judgement;
  const auto suspect =
      std::ranges::find(judgement.suspects, delay.ranks.front(), [&](const Suspect& one) {
        return judgement.roles[one.role].timeline.role.ranks[one.run.row];
      });
  if (suspect == judgement.suspects.end() || suspect->run.late_steps.empty()) return std::nullopt;
  const RoleTimeline& timeline = judgement.roles[suspect->role].timeline;
  if (timeline.judged() == 0) return std::nullopt;
  const std::vector<uint32_t>& late_steps = suspect->run.late_steps;
  Excerpt excerpt = StepsAbout(timeline, late_steps[late_steps.size() / 2]);
  excerpt.chain = TraceChain(judged, delay, excerpt.start_ns, excerpt.end_ns);
  AddRow(delay.ranks.front(), excerpt);
  AddRow(delay.ranks.back(), excerpt);
  std::vector<bool> in_chain(judged.window.size());
  for (const ChainLink& link : excerpt.chain) {
    for (const uint32_t rank : link.waiting) in_chain[rank] = true;
    if (excerpt.rows.size() + 2 >= kMostRows) continue;
    AddRow(link.awaited.front(), excerpt);
    AddRow(link.waiting.front(), excerpt);
  }
  for (const bool reached : {false, true}) {
    for (const uint32_t member : SampleMembers(timeline.role, 4 * kMostRows)) {
      if (in_chain[timeline.role.ranks[member]] == reached)
        AddRow(timeline.role.ranks[member], excerpt);
    }
  }
  return excerpt;
}

// Ranks of the communicator, at the series' slowest moment.
Excerpt SlowExcerpt(const JudgedWindow& judged, const TransferChart& chart) {
  const RoleTimeline& timeline = LargestTimeline(judged.judgement);
  const DurationBin& slowest = *std::ranges::max_element(
      chart.bins, {}, [](const DurationBin& bin) { return bin.total_s / bin.count; });
  const size_t step =
      std::ranges::lower_bound(timeline.step_end_ns, slowest.end_ns) - timeline.step_end_ns.begin();
  Excerpt excerpt = StepsAbout(timeline, std::min(step, timeline.end_judged - 1));
  const Traffic& traffic = judged.bandwidth.traffic()[chart.number];
  if (traffic.lane != kNone) {
    for (const uint32_t rank : judged.layout.lanes()[traffic.lane].ranks) AddRow(rank, excerpt);
  }
  const auto& members = judged.layout.communicators()[traffic.communicator].members;
  for (size_t i = 0; i < kMostRows; ++i)
    AddRow(members[i * members.size() / kMostRows].rank, excerpt);
  return excerpt;
}

// Ranks of as many roles as fit, which is what shows an imbalance.
Excerpt UsualExcerpt(const JudgedWindow& judged) {
  const std::vector<MeasuredRole>& roles = judged.judgement.roles;
  const RoleTimeline& timeline = LargestTimeline(judged.judgement);
  Excerpt excerpt = StepsAbout(timeline, (timeline.first_judged + timeline.end_judged) / 2);
  const size_t shown = std::min(roles.size(), kMostRows);
  for (size_t i = 0; i < shown; ++i) {
    const Role& role = roles[i * roles.size() / shown].timeline.role;
    for (const uint32_t member : SampleMembers(role, kMostRows / shown))
      AddRow(role.ranks[member], excerpt);
  }
  return excerpt;
}

}  // namespace

void UpdateExcerpts(const JudgedWindow& judged, const WindowSummary& summary,
                    std::vector<Excerpt>& excerpts) {
  const auto offer = [&](Topic topic, uint64_t subject, double lost_s, const auto& make) {
    auto replaced = std::ranges::find_if(
        excerpts, [&](const Excerpt& one) { return one.topic == topic && one.subject == subject; });
    // The usual steps come first, and stay.
    if (replaced == excerpts.end() && excerpts.size() >= kMostExcerpts)
      replaced =
          std::ranges::min_element(excerpts.begin() + 1, excerpts.end(), {}, &Excerpt::lost_s);
    if (replaced != excerpts.end() && lost_s <= kBetterRatio * replaced->lost_s) return;
    std::optional<Excerpt> excerpt = make();
    if (!excerpt) return;
    excerpt->topic = topic;
    excerpt->subject = subject;
    excerpt->lost_s = lost_s;
    FillRows(judged, *excerpt);
    (replaced == excerpts.end() ? excerpts.emplace_back() : *replaced) = std::move(*excerpt);
  };
  if (LargestTimeline(judged.judgement).judged() == 0) return;
  offer(Topic::kUsualSteps, 0, 0, [&] { return UsualExcerpt(judged); });

  std::vector<std::pair<double, const Delay*>> late;
  late.reserve(judged.judgement.stragglers.size());
  for (const Delay& delay : judged.judgement.stragglers) late.emplace_back(delay.lost_s(), &delay);
  std::vector<std::pair<double, const TransferChart*>> slow;
  for (const TransferChart& chart : summary.transfers) {
    if (chart.extra_s > 0) slow.emplace_back(chart.extra_s, &chart);
  }
  const auto costliest = [](auto& items) {
    std::ranges::stable_sort(items, [](const auto& a, const auto& b) { return a.first > b.first; });
    return std::span(items).first(std::min(items.size(), kMostTriedInWindow));
  };
  for (const auto& [lost_s, delay] : costliest(late))
    offer(Topic::kLateRank, delay->ranks.front(), lost_s,
          [&] { return LateRankExcerpt(judged, *delay); });
  for (const auto& [lost_s, chart] : costliest(slow))
    offer(Topic::kSlowCommunicator, chart->communicator, lost_s,
          [&] { return SlowExcerpt(judged, *chart); });
}

}  // namespace laggard
