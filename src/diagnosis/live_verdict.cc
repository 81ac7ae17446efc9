#include "diagnosis/live_verdict.h"

#include <algorithm>

namespace laggard {
namespace {

// A job that is looked at each second has many chances to show a brief lateness.
constexpr double kShortestRunS = 3;
// The latest stretch is one to two times this long: short enough for kShortestRunS to count in it.
constexpr double kStretchS = 20;
constexpr double kStretchSteps = 12;
// A busy job's is shorter, to hold about this many events.
constexpr double kStretchEvents = 1 << 18;
constexpr double kShortestStretchS = 6;
constexpr size_t kMostEventsCopied = 6 << 20;
// With fewer steps than this, a window may miss what the last one showed.
constexpr double kTellingSteps = 8;
// A fault is over after this many steps without it; pauses, after so many of their intervals.
constexpr double kQuietSteps = 4;
constexpr double kQuietIntervals = 8;
constexpr double kShortestQuietS = 2;
// Lateness that rotates shows in some windows only.
constexpr double kQuietImbalanceS = 60;

double Seconds(const JobWindows::Span& span) { return ToSeconds(span.end_ns - span.start_ns); }

}  // namespace

bool IsWorthJudgingAhead(const JobWindows& windows) {
  return windows.events_per_window() <= kMostEventsCopied;
}

bool JudgeOlderPart(JobWindows& preview, const std::vector<bool>& absent,
                    std::optional<double> step_s, bool needs_room) {
  const std::optional<JobWindows::Span> pending = preview.Pending(absent);
  if (!pending) return false;
  double stretch_s = std::clamp(Seconds(*pending) * kStretchEvents / pending->events,
                                kShortestStretchS, kStretchS);
  stretch_s = std::max(stretch_s, kStretchSteps * step_s.value_or(0));
  if (needs_room && Seconds(*pending) > kShortestRunS)
    stretch_s = std::min(stretch_s, Seconds(*pending) / 2);
  if (Seconds(*pending) < 2 * stretch_s) return false;
  preview.AnalyseUpTo(pending->end_ns - static_cast<int64_t>(stretch_s * kSecondNs), absent,
                      kShortestRunS);
  return true;
}

void JudgeLatestPart(JobWindows& copy, const std::vector<bool>& absent,
                     std::optional<double> step_s) {
  const std::optional<JobWindows::Span> pending = copy.Pending(absent);
  if (!pending) return;
  if (copy.last_window() && Seconds(*pending) < kShortestRunS + kTellingSteps * step_s.value_or(0))
    return;
  copy.AnalyseUpTo(pending->end_ns, absent, kShortestRunS);
}

std::vector<bool> Ongoing(const JobReport& report, const JobWindows& windows) {
  const double step_s = report.steps ? report.steps->p50_s : 0;
  double least_quiet_s = std::max(kShortestQuietS, kQuietSteps * step_s);
  if (const auto& last = windows.last_window();
      last && (step_s == 0 || Seconds(*last) < kTellingSteps * step_s))
    least_quiet_s = std::max(least_quiet_s, 3 * Seconds(*last));
  const std::vector<Delay> delays = windows.analysis().Delays(windows.layout());
  std::vector<bool> ongoing;
  for (const Finding& finding : report.findings) {
    const bool stands_still =
        finding.kind == FindingKind::kHang && finding.pattern != Pattern::kMismatch;
    if (stands_still || !finding.end_ns || !report.end_ns) {
      ongoing.push_back(true);
      continue;
    }
    int64_t end_ns = *finding.end_ns;
    double quiet_s =
        std::max(least_quiet_s, finding.kind == FindingKind::kImbalance ? kQuietImbalanceS : 0);
    for (const Delay& delay : delays) {
      if (delay.pattern != Pattern::kPauses || finding.pattern != Pattern::kPauses ||
          delay.start_ns != finding.start_ns)
        continue;
      quiet_s = std::max(quiet_s, kQuietIntervals * delay.measured_s / delay.late_steps);
      end_ns = std::max(end_ns, windows.analysis().ledger().LastPauseNs(delay.ranks.front()));
    }
    ongoing.push_back(ToSeconds(*report.end_ns - end_ns) <= quiet_s);
  }
  return ongoing;
}

}  // namespace laggard
