#include "diagnosis/job_windows.h"

#include <algorithm>
#include <limits>
#include <ranges>

#include "analysis/aligned_timeline.h"
#include "analysis/callback_lag.h"
#include "diagnosis/job_summary.h"

namespace laggard {
namespace {

// A process's idle GPU must not make its busy ones pile up.
constexpr size_t kMostLookaheadsHeld = 4;
// An operation that ended this long before a sign of life has been written with it.
constexpr int64_t kWritingLagNs = kSecondNs;

}  // namespace

JobWindows::JobWindows(std::string id, const EngineOptions& options, TimelineSink* timeline)
    : id_(std::move(id)),
      options_(options),
      timeline_(timeline),
      cutter_(options.window_operations, 0),
      analysis_(options.min_cost_share, options.min_bandwidth_drop),
      disturbances_(options.disturbances) {}

JobWindows::JobWindows(const JobWindows& other, bool with_events)
    : id_(other.id_),
      options_(other.options_),
      layout_(other.layout_),
      cutter_(other.cutter_),
      clocks_(other.clocks_),
      analysis_(other.analysis_),
      disturbances_(other.disturbances_),
      charts_(other.charts_),
      last_window_(other.last_window_),
      from_ns_(other.from_ns_),
      to_ns_(other.to_ns_),
      started_(other.started_),
      reached_from_(other.reached_from_),
      passed_to_(other.passed_to_) {
  for (const ProcessHistory& process : other.processes_)
    processes_.emplace_back(process, with_events);
  layout_.Link(processes_);
}

size_t JobWindows::AddProcess(const Process& process) {
  processes_.emplace_back(process);
  if (last_window_) processes_.back().RefuseUpTo(last_window_->end_ns);
  if (!started_) cutter_ = WindowCutter(options_.window_operations, processes_.size());
  return processes_.size() - 1;
}

size_t JobWindows::OperationsWanted(size_t process) const {
  const ProcessHistory& history = processes_[process];
  if (history.closed()) return 0;
  if (history.ranks().empty()) return cutter_.lookahead();
  const auto [fewest, most] =
      std::ranges::minmax(history.ranks() | std::views::transform([](const RankHistory& rank) {
                            return rank.events.size();
                          }));
  return fewest >= cutter_.lookahead() || most >= kMostLookaheadsHeld * cutter_.lookahead()
             ? 0
             : cutter_.lookahead() - fewest;
}

bool JobWindows::IsFull(size_t process) const {
  return std::ranges::any_of(processes_[process].ranks(), [this](const RankHistory& rank) {
    return rank.events.size() >= cutter_.lookahead();
  });
}

bool JobWindows::HasAllRanks() const {
  size_t ranks = 0;
  int32_t world_size = 0;
  for (const ProcessHistory& process : processes_) {
    ranks += std::max<size_t>(process.ranks().size(), 1);
    world_size = std::max(world_size, process.process().world_size.value_or(0));
    for (const RankHistory& rank : process.ranks()) {
      for (const Membership& membership : rank.memberships)
        world_size = std::max(world_size, membership.communicator.size);
    }
  }
  return std::cmp_greater_equal(ranks, world_size);
}

bool JobWindows::AnalyseNextWindow(const std::vector<bool>& absent) {
  UpdateLayout();
  if (!started_ &&
      (options_.scope.from || options_.scope.to || cutter_.NextEnd(layout_, clocks_))) {
    StartClocks();
  } else if (!started_) {
    started_ = reached_from_ = true;
  }
  analysis_.set_ranks_away(std::ranges::count(absent, true) > 0);
  return TakeWindow(cutter_.NextEnd(layout_, clocks_), absent);
}

std::optional<JobWindows::Span> JobWindows::Pending(const std::vector<bool>& absent) {
  UpdateLayout();
  const Window ahead = cutter_.Lookahead(layout_);
  if (!last_window_) StartClocks();
  constexpr int64_t kNever = std::numeric_limits<int64_t>::max();
  Span span{kNever, kNever};
  int64_t last_end_ns = kNoTime;
  for (size_t process = 0; process < processes_.size(); ++process) {
    const ProcessHistory& history = processes_[process];
    for (const uint32_t rank : layout_.RanksOf(process)) {
      const std::span<const Event> events = ahead[rank];
      int64_t given_ns = kNoTime;
      if (!events.empty()) {
        given_ns = clocks_.OnJobClock(rank, events.back().end_ns);
        span.start_ns = std::min(span.start_ns, clocks_.OnJobClock(rank, events.front().end_ns));
        span.events += events.size();
        last_end_ns = std::max(last_end_ns, given_ns);
      }
      if (events.size() < cutter_.lookahead()) {
        if (history.closed() || absent[process]) continue;
        given_ns = std::max(given_ns,
                            history.complete_at_ns() - clocks_.HostAheadNs(rank) - kWritingLagNs);
      }
      span.end_ns = std::min(span.end_ns, given_ns);
    }
  }
  span.end_ns = std::min(span.end_ns, last_end_ns);
  if (last_window_) span.start_ns = std::max(span.start_ns, last_window_->end_ns);
  return span.start_ns < span.end_ns ? std::optional(span) : std::nullopt;
}

void JobWindows::AnalyseUpTo(int64_t end_ns, const std::vector<bool>& absent,
                             double shortest_run_s) {
  analysis_.set_shortest_run_s(shortest_run_s);
  analysis_.set_ranks_away(std::ranges::count(absent, true) > 0 || !HasAllRanks());
  TakeWindow(end_ns, absent);
}

bool JobWindows::TakeWindow(std::optional<int64_t> end_ns, const std::vector<bool>& absent) {
  const bool in_scope = reached_from_ && !passed_to_;
  const std::optional<int64_t> bound_ns = in_scope ? to_ns_ : passed_to_ ? std::nullopt : from_ns_;
  if (bound_ns && (!end_ns || *bound_ns <= *end_ns)) {
    end_ns = bound_ns;
    (in_scope ? passed_to_ : reached_from_) = true;
  }
  const Window window =
      end_ns ? cutter_.Cut(layout_, clocks_, *end_ns) : cutter_.Lookahead(layout_);
  if (in_scope || !passed_to_) Analyse(window, in_scope);
  WindowCutter::Discard(layout_, window);
  if (!end_ns) return false;
  const int64_t start_ns =
      last_window_ ? last_window_->end_ns : analysis_.totals().start_ns.value_or(*end_ns);
  last_window_ = Span{start_ns, *end_ns};
  for (size_t process = 0; process < absent.size(); ++process) {
    if (!absent[process]) continue;
    const std::vector<uint32_t>& ranks = layout_.RanksOf(process);
    processes_[process].RefuseUpTo(*end_ns +
                                   (ranks.empty() ? 0 : clocks_.HostAheadNs(ranks.front())));
  }
  return true;
}

// The first cut needs a fit of the clocks before any window has given one.
void JobWindows::StartClocks() {
  started_ = true;
  const Scope& scope = options_.scope;
  reached_from_ = !scope.from;
  const Window ahead = cutter_.Lookahead(layout_);
  Matching matching = Match(layout_, ahead);
  clocks_.Update(layout_, ahead, matching);
  std::optional<int64_t> start_ns;
  for (uint32_t rank = 0; rank < ahead.size(); ++rank) {
    if (ahead[rank].empty()) continue;
    const int64_t first_ns = clocks_.OnJobClock(rank, ahead[rank].front().start_ns);
    start_ns = std::min(first_ns, start_ns.value_or(first_ns));
  }
  if (scope.from) from_ns_ = Resolve(*scope.from, start_ns.value_or(0));
  if (scope.to) to_ns_ = Resolve(*scope.to, start_ns.value_or(0));
}

void JobWindows::Analyse(const Window& window, bool in_scope) {
  const LaneKinds kinds = NameLanes(layout_, window);
  Matching matching = Match(layout_, window);
  clocks_.Update(layout_, window, matching);
  if (!in_scope) {
    analysis_.Skim(layout_, matching);
    return;
  }
  RemoveCallbackLag(layout_, window, matching);
  const std::vector<bool> counted = CommunicatorsInScope();
  analysis_.Count(layout_, window, matching, counted);
  auto rest = disturbances_.Cut(layout_, window, matching, clocks_);
  const Judgement judgement =
      rest ? analysis_.Judge(layout_, rest->window, kinds, rest->matching, rest->cuts)
           : analysis_.Judge(layout_, window, kinds, matching);
  summaries_.push_back(
      charts_.Add({layout_, window, matching, clocks_, analysis_.bandwidth(), judgement}));
  for (uint32_t rank = 0; timeline_ != nullptr && rank < window.size(); ++rank) {
    const RankIdentity& identity = layout_.ranks()[rank].identity;
    if (!HostInScope(options_.scope, identity.host)) continue;
    const std::vector<AlignedOperation> operations =
        AlignOperations(rank, layout_, window, matching, clocks_, counted);
    if (!operations.empty()) timeline_->Add(id_, identity, operations);
  }
}

std::vector<bool> JobWindows::CommunicatorsInScope() const {
  std::vector<bool> in_scope;
  for (const JobCommunicator& communicator : layout_.communicators()) {
    in_scope.push_back(CommunicatorInScope(options_.scope, communicator.id, communicator.name));
  }
  return in_scope;
}

JobReport JobWindows::Report(std::vector<Finding> hangs, const NetworkPaths& network) const {
  JobAnalysis finished = analysis_;
  finished.Finish(layout_);
  JobReport report = Summarise(id_, processes_, layout_, clocks_, finished, std::move(hangs));
  network.Explain(report);
  disturbances_.Explain(report);
  NarrowToTimes(report);
  return report;
}

JobCharts JobWindows::Charts(const JobReport& report, const NetworkPaths& network,
                             const HangWatch& hangs, std::optional<int64_t> now_ns,
                             const Hearing& hearing) const {
  JobCharts charts = charts_.Charts(layout_);
  if (std::ranges::count(report.findings, FindingKind::kHang, &Finding::kind) > 0)
    hangs.Chart(now_ns, hearing, charts);
  charts.host_pairs = network.HostPairs(report);
  return charts;
}

void JobWindows::NarrowToTimes(JobReport& report) const {
  std::erase_if(report.findings, [&](const Finding& finding) {
    const bool ended_before = from_ns_ && finding.kind != FindingKind::kHang && finding.end_ns &&
                              *finding.end_ns < *from_ns_;
    return ended_before || (to_ns_ && finding.start_ns && *finding.start_ns > *to_ns_);
  });
}

std::optional<Selection> JobWindows::Selected() const {
  const Scope& scope = options_.scope;
  if (scope.hosts.empty() && scope.communicators.empty()) return std::nullopt;
  Selection selection;
  const std::vector<bool> in_scope = CommunicatorsInScope();
  for (size_t index = 0; index < in_scope.size(); ++index) {
    const JobCommunicator& communicator = layout_.communicators()[index];
    for (const auto& member : communicator.members) {
      const RankIdentity& identity = layout_.ranks()[member.rank].identity;
      if (!in_scope[index] || !HostInScope(scope, identity.host)) continue;
      selection.AddRank(identity);
      selection.AddCommunicator(communicator.id);
    }
  }
  return selection;
}

}  // namespace laggard
