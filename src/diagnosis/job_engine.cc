#include "diagnosis/job_engine.h"

#include <algorithm>
#include <ranges>

#include "analysis/aligned_timeline.h"
#include "analysis/callback_lag.h"
#include "diagnosis/job_summary.h"
#include "diagnosis/scope.h"

namespace laggard {
namespace {

// A process's idle GPU must not make its busy ones pile up.
constexpr size_t kMostLookaheadsHeld = 4;

}  // namespace

JobEngine::JobEngine(std::string id, const std::vector<Process>& processes,
                     const EngineOptions& options, TimelineSink* timeline)
    : id_(std::move(id)),
      options_(options),
      timeline_(timeline),
      cutter_(options.window_operations, processes.size()),
      analysis_(options.min_cost_share, options.min_bandwidth_drop),
      disturbances_(options.disturbances) {
  for (const Process& process : processes) {
    processes_.emplace_back(process);
    hangs_.AddProcess(process);
    network_.AddProcess(process);
  }
}

void JobEngine::Add(size_t process, const Block& block) {
  processes_[process].Add(block);
  hangs_.Add(process, block);
  network_.Add(process, block);
}

void JobEngine::Close(size_t process) { processes_[process].Close(); }

size_t JobEngine::OperationsWanted(size_t process) const {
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

void JobEngine::Advance() {
  const auto satisfied = [this](size_t process) { return OperationsWanted(process) == 0; };
  while (!done_ && std::ranges::all_of(std::views::iota(size_t{0}, processes_.size()), satisfied))
    AnalyseNextWindow();
}

void JobEngine::AnalyseNextWindow() {
  layout_.Update(processes_);
  if (!started_) StartClocks();
  std::optional<int64_t> end_ns = cutter_.NextEnd(layout_, clocks_);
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
  done_ = !end_ns;
}

// The first cut needs a fit of the clocks before any window has given one.
void JobEngine::StartClocks() {
  started_ = true;
  const Scope& scope = options_.scope;
  reached_from_ = !scope.from;
  if (!scope.from && !scope.to && !cutter_.NextEnd(layout_, clocks_)) return;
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

void JobEngine::Analyse(const Window& window, bool in_scope) {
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
  windows_.push_back(
      charts_.Add({layout_, window, matching, clocks_, analysis_.bandwidth(), judgement}));
  for (uint32_t rank = 0; timeline_ != nullptr && rank < window.size(); ++rank) {
    const RankIdentity& identity = layout_.ranks()[rank].identity;
    if (!HostInScope(options_.scope, identity.host)) continue;
    const std::vector<AlignedOperation> operations =
        AlignOperations(rank, layout_, window, matching, clocks_, counted);
    if (!operations.empty()) timeline_->Add(id_, identity, operations);
  }
}

std::vector<bool> JobEngine::CommunicatorsInScope() const {
  std::vector<bool> in_scope;
  for (const JobCommunicator& communicator : layout_.communicators()) {
    in_scope.push_back(CommunicatorInScope(options_.scope, communicator.id, communicator.name));
  }
  return in_scope;
}

JobReport JobEngine::Finish() {
  for (ProcessHistory& process : processes_) process.Close();
  Advance();
  analysis_.Finish(layout_);
  JobReport report =
      Summarise(id_, processes_, layout_, clocks_, analysis_, hangs_.Findings(std::nullopt));
  network_.Explain(report);
  disturbances_.Explain(report);
  NarrowToTimes(report);
  return report;
}

JobCharts JobEngine::Charts(const JobReport& report, std::optional<int64_t> now_ns) const {
  JobCharts charts = charts_.Charts(layout_);
  if (std::ranges::count(report.findings, FindingKind::kHang, &Finding::kind) > 0)
    hangs_.Chart(now_ns, charts);
  charts.host_pairs = network_.HostPairs(report);
  return charts;
}

void JobEngine::NarrowToTimes(JobReport& report) const {
  std::erase_if(report.findings, [&](const Finding& finding) {
    const bool ended_before = from_ns_ && finding.kind != FindingKind::kHang && finding.end_ns &&
                              *finding.end_ns < *from_ns_;
    return ended_before || (to_ns_ && finding.start_ns && *finding.start_ns > *to_ns_);
  });
}

std::optional<Selection> JobEngine::Selected() const {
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
