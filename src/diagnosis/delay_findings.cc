#include "diagnosis/delay_findings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.h"
#include "model/rank_names.h"

namespace laggard {
namespace {

constexpr double kGlimpseS = 1;
constexpr double kNegligibleLoss = 0.005;

LateSide SideOf(const Delay& delay) {
  if (delay.evidence == Evidence::kEnqueues) return LateSide::kCpu;
  if (delay.excess_with_side_s < delay.excess_s / 2) return LateSide::kUnknown;
  const double host_share = delay.host_excess_s / delay.excess_with_side_s;
  return host_share >= 0.6   ? LateSide::kCpu
         : host_share <= 0.3 ? LateSide::kGpu
                             : LateSide::kUnknown;
}

Confidence ConfidenceIn(const Delay& delay, const JobFacts& job) {
  if (job.gpus_recorded * 2 < job.gpus || delay.guessed_share > 0.5 ||
      (delay.measured_s < kGlimpseS && !delay.periodic))
    return Confidence::kLow;
  const bool whole = job.gpus_recorded >= job.gpus && delay.guessed_share < kNegligibleLoss;
  return whole && delay.evidence == Evidence::kTimeline && !delay.against_own_past &&
                 delay.periodic && delay.late_steps >= 5
             ? Confidence::kHigh
             : Confidence::kMedium;
}

std::string StragglerEvidence(const Delay& delay) {
  const std::string excess = FormatDuration(delay.excess_s / delay.late_steps);
  const std::string_view unit = delay.periodic ? "step" : "stretch";
  const std::string count =
      fmt::format("{} {}", FormatCount(delay.late_steps), delay.periodic ? "steps" : "stretches");
  const std::string peers = Plural(delay.peers, "peer");
  if (delay.pattern == Pattern::kPauses) {
    return fmt::format("It paused in {}{}, for {} on average, while its {} did not.", count,
                       delay.steps > delay.late_steps ? " of " + FormatCount(delay.steps) : "",
                       excess, peers);
  }
  if (delay.evidence == Evidence::kEnqueues)
    return fmt::format("It begins to issue each {} {} after its {}, over {}.", unit, excess, peers,
                       count);
  if (delay.evidence == Evidence::kDurations) {
    return fmt::format(
        "It spends {} a {} less in collectives than its {}, over {}: it arrives last.", excess,
        unit, peers, count);
  }
  const std::string ratio = delay.usual_work_s > 0
                                ? fmt::format(" ({:.2f}x)", 1 + delay.excess_s / delay.usual_work_s)
                                : "";
  return fmt::format(
      "With all waiting left out, it works {} a {} longer{} than {}, over {}.", excess, unit, ratio,
      delay.against_own_past ? "it did at first, while the other stages have not changed"
                             : "its " + peers,
      count);
}

std::vector<std::string> EvidenceOf(const Delay& delay) {
  std::vector<std::string> evidence;
  if (delay.pattern == Pattern::kStage) {
    evidence.push_back(fmt::format(
        "With all waiting left out, this stage works {:.2f}x as long as the median stage.",
        1 + delay.excess_s / delay.usual_work_s));
  } else if (delay.pattern == Pattern::kRotating) {
    evidence.push_back(
        fmt::format("In {} of {} {}, the latest rank works {} longer than the mean; {} different "
                    "ranks took that place.",
                    FormatCount(delay.late_steps), FormatCount(delay.steps),
                    delay.periodic ? "steps" : "stretches",
                    FormatDuration(delay.excess_s / delay.late_steps), FormatCount(delay.peers)));
  } else {
    evidence.push_back(StragglerEvidence(delay));
  }
  if (delay.episodes > 1 && delay.pattern == Pattern::kSteady)
    evidence.push_back(fmt::format("It came and went {} times.", delay.episodes));
  if (delay.measured_s - delay.fixed_s < delay.lost_s() / 2) {
    evidence.push_back(fmt::format(
        "Another straggler hides part of its cost: with the others fixed, fixing it gains {:.2f}x.",
        delay.alone_s / delay.all_fixed_s));
  }
  return evidence;
}

std::vector<std::string> StragglerAdvice(const Finding& finding) {
  const std::vector<std::string> hosts = HostsOf(finding.ranks);
  const std::string where = hosts.empty() ? "its host" : FormatList(hosts);
  std::vector<std::string> gpus;
  for (const RankIdentity& rank : finding.ranks) {
    if (!rank.gpu.uuid.empty() || rank.gpu.index)
      gpus.push_back(rank.gpu.uuid.empty() ? std::to_string(*rank.gpu.index) : rank.gpu.uuid);
  }
  std::vector<std::string> advice;
  if (finding.late_side != LateSide::kCpu) {
    const std::string choice =
        gpus.size() == 1 && finding.ranks.size() == 1 ? " -i " + ShellWord(gpus.front()) : "";
    advice.push_back(
        fmt::format("On {}, under load, compare clocks, power and temperature with a peer's: "
                    "`nvidia-smi{} -q -d CLOCK,POWER,TEMPERATURE,PERFORMANCE`",
                    where, choice));
  }
  if (finding.late_side != LateSide::kGpu) {
    advice.push_back(
        fmt::format("Look at what {} on the CPU (data loading, logging, garbage collection), and "
                    "at the load on {}.",
                    finding.ranks.size() == 1 ? "this rank does" : "these ranks do", where));
  }
  return advice;
}

}  // namespace

void ExplainDelay(const JobFacts& job, Finding& finding) {
  const std::string who = DescribeRanks(finding.ranks);
  const std::vector<std::string> hosts = HostsOf(finding.ranks);
  const bool one = finding.ranks.size() == 1;
  if (finding.kind == FindingKind::kStraggler) {
    const std::string_view habit =
        finding.pattern == Pattern::kPauses
            ? (one ? "pauses again and again" : "pause again and again")
            : (one ? "is late step after step" : "are late step after step");
    finding.summary = fmt::format("The job waits for {}{}, which {}.", who,
                                  hosts.size() == 1 ? " on " + hosts.front() : "", habit);
    finding.advice = StragglerAdvice(finding);
    job.AdviseFollowingTheNode(finding);
  } else if (finding.pattern == Pattern::kStage) {
    finding.summary =
        fmt::format("The pipeline waits for {}, whose stage has more work than the others.", who);
    finding.advice = {"Do not drain anything: move layers from this stage to lighter ones."};
    if (one || (hosts.size() == 1 && job.hosts > 1)) {
      finding.advice.emplace_back(
          "If the stages should be even, place this one on other GPUs: slow hardware under a whole "
          "stage looks the same.");
    }
  } else {
    finding.summary = "The job waits for a different rank from step to step.";
    finding.advice = {"Do not drain anything: no GPU is at fault.",
                      "Balance sequence lengths between batches, and collect garbage on all ranks "
                      "in the same step."};
  }
}

Finding DelayFinding(const Delay& delay, std::vector<RankIdentity> ranks,
                     std::vector<RankIdentity> victims, const JobFacts& job) {
  const bool straggler = delay.blames_ranks();
  Finding finding{.kind = straggler ? FindingKind::kStraggler : FindingKind::kImbalance,
                  .pattern = delay.pattern,
                  .start_ns = delay.start_ns,
                  .end_ns = delay.end_ns,
                  .from_start = delay.from_start,
                  .late_side = straggler ? SideOf(delay) : LateSide::kUnknown,
                  .confidence = ConfidenceIn(delay, job),
                  .evidence = EvidenceOf(delay),
                  .ranks = std::move(ranks),
                  .victims = std::move(victims),
                  .peer_wait_share = delay.lost_s() / delay.alone_s,
                  .speedup_if_fixed = std::max(1.0, delay.measured_s / delay.fixed_s),
                  .gpu_hours_lost = job.GpuHours(delay.lost_s()),
                  .cost_is_bound = delay.cost_is_bound};
  finding.cause = !straggler                            ? Cause::kWorkload
                  : finding.late_side == LateSide::kCpu ? Cause::kHostStall
                                                        : Cause::kUnknown;
  if (delay.periodic && delay.steps > 0) finding.step_s = delay.measured_s / delay.steps;
  ExplainDelay(job, finding);
  return finding;
}

}  // namespace laggard
