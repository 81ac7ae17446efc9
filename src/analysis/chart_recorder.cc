#include "analysis/chart_recorder.h"

#include <algorithm>

#include "analysis/chart_parts.h"
#include "model/chart_bins.h"

namespace laggard {
namespace {

constexpr size_t kMostStepBins = 1024;
constexpr size_t kMostTransferBins = 256;

// The same steps as the report's step times.
std::vector<DurationBin> ChartSteps(const RoleTimeline& timeline) {
  std::vector<DurationBin> bins;
  if (!timeline.HasRealSteps() || timeline.role.evidence == Evidence::kDurations) return bins;
  for (size_t step = 0; step < timeline.steps.size(); ++step) {
    const double step_s = timeline.step_s[step];
    if (timeline.IsWholeStep(step))
      bins.push_back({timeline.StepStartNs(step), timeline.step_end_ns[step], 1, step_s, step_s});
  }
  Coarsen(bins, kMostStepBins);
  return bins;
}

template <typename Bin>
void Cover(const std::vector<Bin>& bins, WindowSummary& summary) {
  for (const Bin& bin : bins) {
    summary.start_ns =
        summary.end_ns == 0 ? bin.start_ns : std::min(summary.start_ns, bin.start_ns);
    summary.end_ns = std::max(summary.end_ns, bin.end_ns);
  }
}

}  // namespace

const RoleTimeline& LargestTimeline(const Judgement& judgement) {
  return std::ranges::max_element(judgement.roles, {},
                                  [](const MeasuredRole& role) { return role.timeline.members(); })
      ->timeline;
}

WindowSummary ChartRecorder::Add(const JudgedWindow& judged) {
  WindowSummary summary{.number = overview.number,
                        .transfers = ChartTransfers(judged, overview.transfers)};
  if (!judged.judgement.roles.empty()) {
    summary.lateness = ChartLateness(judged);
    summary.steps = ChartSteps(LargestTimeline(judged.judgement));
    UpdateExcerpts(judged, summary, excerpts);
  }
  Cover(summary.lateness, summary);
  Cover(summary.steps, summary);
  for (const TransferChart& chart : summary.transfers) Cover(chart.bins, summary);

  AppendWindow(summary, overview);
  Coarsen(overview.lateness, MostLatenessBins(judged.window.size()));
  Coarsen(overview.steps, kMostStepBins);
  LimitTransfers(overview.transfers);
  for (TransferChart& chart : overview.transfers) Coarsen(chart.bins, kMostTransferBins);
  return summary;
}

JobCharts ChartRecorder::Charts(const JobLayout& layout) const {
  JobCharts charts{.overview = overview, .excerpts = excerpts};
  for (const JobRank& rank : layout.ranks()) charts.ranks.push_back(rank.identity);
  for (const JobCommunicator& communicator : layout.communicators()) {
    ChartCommunicator& chart =
        charts.communicators.emplace_back(communicator.id, communicator.name, communicator.size);
    for (const JobCommunicator::Member& member : communicator.members)
      chart.ranks.push_back(member.rank);
  }
  return charts;
}

}  // namespace laggard
