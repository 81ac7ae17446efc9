#include "diagnosis/profile_wording.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/text.h"
#include "diagnosis/capitalised.h"
#include "model/profile_names.h"
#include "model/rank_names.h"

namespace laggard {
namespace {

// Peers that spend more than this part of the late rank's time in a function run it too, and a
// slow host would look the same.
constexpr double kPeersRunItToo = 0.25;

struct ActivityWords {
  std::string_view name;
  std::string_view words;
  std::string_view advice;
};

const ActivityWords& WordsFor(Activity activity) {
  static constexpr auto kWords = std::to_array<ActivityWords>({
      {},
      {"data_loader", "the data loader",
       "Give the data loader more workers and prefetching (num_workers, prefetch_factor), and look "
       "for shards that are larger or on slower storage."},
      {"garbage_collection", "Python's garbage collector",
       "Collect garbage on all ranks in the same step: gc.disable() at the start, and gc.collect() "
       "every few hundred steps. gc.freeze() after set-up makes each collection shorter."},
      {"checkpoint", "checkpoint writing",
       "Write checkpoints in the background (torch.distributed.checkpoint.async_save), or let "
       "every rank write its own shard in the same step."},
      {"compilation", "compilation",
       "Find what compiles again with TORCH_LOGS=recompiles; pad inputs to a few shapes, or mark "
       "the changing dimension as dynamic."},
  });
  return kWords.at(static_cast<size_t>(activity));
}

bool CauseIsOpen(const Finding& finding) {
  return finding.cause == Cause::kUnknown || finding.cause == Cause::kHostStall;
}

std::optional<double> PerStep(double share, const Finding& finding) {
  return finding.step_s ? std::optional(share * *finding.step_s) : std::nullopt;
}

// "120 ms a step", "29% of the time".
std::string Amount(double share, const Finding& finding) {
  const std::optional<double> seconds = PerStep(share, finding);
  return seconds ? FormatDuration(*seconds) + " a step" : FormatPercent(share) + " of the time";
}

void AddFunction(const Frame& frame, Activity activity, double share, Finding& finding) {
  finding.functions.push_back(
      {.function = frame.name,
       .file = frame.file,
       .activity = std::string(Name(activity)),
       .on_gpu = frame.kind == FrameKind::kKernel || frame.kind == FrameKind::kCopy,
       .excess_share = share,
       .excess_per_step_s = PerStep(share, finding)});
}

void DropAdvice(Finding& finding, std::initializer_list<std::string_view> signs) {
  std::erase_if(finding.advice, [&](const std::string& line) {
    return std::ranges::any_of(
        signs, [&](std::string_view sign) { return line.find(sign) != std::string::npos; });
  });
}

// The follow-the-node test stays: it is how a user can prove this wrong.
void DropSearchForCause(Finding& finding) {
  DropAdvice(finding, {"All checks", "Look at what", "under load, compare clocks"});
}

void Advise(Finding& finding, std::string line) {
  if (std::ranges::count(finding.advice, line) == 0)
    finding.advice.insert(finding.advice.begin(), std::move(line));
}

std::string KernelList(const GpuExcess& excess) {
  std::vector<std::string> names;
  for (const GpuExcess::Kernel& kernel : excess.kernels) {
    std::string name = DescribeFrame(kernel.kernel);
    if (kernel.launcher) name += " from " + DescribeFrame(*kernel.launcher);
    if (std::ranges::count(names, name) == 0) names.push_back(std::move(name));
  }
  return FormatList(names);
}

}  // namespace

std::string_view Name(Activity activity) { return WordsFor(activity).name; }
std::string_view InWords(Activity activity) { return WordsFor(activity).words; }

void DescribeCpuExcess(const CpuExcess& excess, const std::vector<RankIdentity>& ranks,
                       Finding& finding) {
  const bool one = ranks.size() == 1;
  const bool recognised = excess.activity != Activity::kNone;
  const std::string function = DescribeFrame(excess.function);
  std::string detail;
  if (recognised) {
    detail = fmt::format(": {}", InWords(excess.activity));
  } else if (excess.callee) {
    detail = ", mostly in " + DescribeFrame(*excess.callee);
  }
  const std::string more = finding.step_s ? Amount(excess.excess(), finding) + " more"
                                          : FormatPercent(excess.excess()) + " more of the time";
  finding.evidence.push_back(Capitalised(fmt::format(
      "{} {} {} than {} peers in {}{}{}.", DescribeRanks(ranks), one ? "spends" : "spend", more,
      one ? "its" : "their", function, excess.main_thread ? "" : " on another thread", detail)));
  const bool is_first = finding.functions.empty();
  AddFunction(excess.function, excess.activity, excess.excess(), finding);
  if (!CauseIsOpen(finding) || !is_first) return;

  if (!excess.main_thread) {
    Advise(finding, fmt::format("See whether {} holds up the main thread, through Python's lock or "
                                "a shared core.",
                                function));
  } else if (recognised || excess.peers_share < kPeersRunItToo * excess.share) {
    finding.cause = Cause::kHostStall;
    finding.late_side = LateSide::kCpu;
    DropSearchForCause(finding);
    Advise(finding, recognised ? std::string(WordsFor(excess.activity).advice)
                               : fmt::format("Make {} faster, move it off the training loop, or "
                                             "share its work among all ranks.",
                                             function));
  } else {
    DropAdvice(finding, {"Look at what"});
    Advise(finding, fmt::format("The peers run {} too: see whether it has more to do on {}, or "
                                "runs on a slower CPU there.",
                                function, DescribeRanks(ranks)));
  }
}

void DescribeGpuExcess(const GpuExcess& excess, const std::vector<RankIdentity>& ranks,
                       Finding& finding) {
  const bool one = ranks.size() == 1;
  const std::string runs = Capitalised(DescribeRanks(ranks)) + (one ? " runs" : " run");
  const std::string_view peers = one ? "its peers" : "their peers";
  const std::string amount = Amount(excess.excess_share, finding);
  const bool advises = CauseIsOpen(finding) && finding.functions.empty();
  for (const GpuExcess::Kernel& kernel : excess.kernels)
    AddFunction(kernel.kernel, Activity::kNone, kernel.excess_share, finding);
  if (advises && finding.late_side == LateSide::kUnknown) finding.late_side = LateSide::kGpu;

  if (excess.shape == GpuExcess::Shape::kAllSlower) {
    finding.evidence.push_back(fmt::format(
        "{} the same kernels as {}, all slower ({:.2f}x, {}): that points to the GPU, unless its "
        "inputs are larger.",
        runs, peers, excess.time_ratio, amount));
    if (advises) DropAdvice(finding, {"Look at what"});
  } else if (excess.shape == GpuExcess::Shape::kSomeSlower) {
    finding.evidence.push_back(
        fmt::format("{} the same kernels as {}, and only some take longer, by {}: {}.", runs, peers,
                    amount, KernelList(excess)));
    if (advises) {
      DropAdvice(finding, {"Look at what"});
      Advise(finding,
             "Compare the sizes of those kernels' inputs between ranks: a slow GPU would slow the "
             "other kernels too.");
    }
  } else {
    finding.evidence.push_back(fmt::format(
        "{} {} kernels than {}, for {}: {}. That is the workload, not the GPU.", runs,
        excess.kernels.front().peers_run_it ? "more" : "other", peers, amount, KernelList(excess)));
    if (advises) {
      finding.cause = Cause::kWorkload;
      DropSearchForCause(finding);
      Advise(finding, fmt::format("Do not drain anything: share the extra GPU work of {} among all "
                                  "ranks, or drop it.",
                                  DescribeRanks(ranks)));
    }
  }
}

void DescribeSharedActivity(const CpuExcess& excess, bool covers_whole_loss, Finding& finding) {
  // Profiles do not show single steps. Only the collector is known to come at uneven times.
  const bool certain = excess.activity == Activity::kGarbageCollection;
  finding.evidence.push_back(fmt::format(
      "On average a rank spends {} in {}, {}.", Amount(excess.share, finding),
      InWords(excess.activity),
      certain ? "which stops each rank at a different moment"
              : "which explains much of the wait if it falls on each rank in different steps"));
  AddFunction(excess.function, excess.activity, excess.share, finding);
  if (certain && covers_whole_loss) DropAdvice(finding, {"Balance sequence lengths"});
  finding.advice.emplace_back(WordsFor(excess.activity).advice);
}

}  // namespace laggard
