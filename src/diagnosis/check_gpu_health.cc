// Check 5: memory errors, row remaps and Xids.

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/text.h"
#include "base/time.h"
#include "diagnosis/examination.h"
#include "model/reading_names.h"

namespace laggard {
namespace {

constexpr double kCorrectedPerSecond = 1;
constexpr double kCorrectedStormPerSecond = 100;
constexpr double kFewestCorrected = 20;
constexpr double kStuckQueryS = 10;
// A process that starts or ends can hold the driver's lock, and so all of its GPUs, for a while.
constexpr double kStuckDriverS = 60;

struct XidMeaning {
  int64_t code;
  std::string_view meaning;
};

// Those that mean a sick GPU. Others, such as 13, 31, 43 and 45, come from programs or clean-up.
constexpr auto kSeriousXids = std::to_array<XidMeaning>({
    {48, "double-bit memory error"},
    {62, "internal controller halted"},
    {63, "row marked for remapping"},
    {64, "row remap failed"},
    {74, "NVLink error"},
    {79, "fell off the bus"},
    {92, "too many corrected errors"},
    {94, "contained memory error"},
    {95, "uncontained memory error"},
    {119, "GSP timed out"},
    {120, "GSP error"},
    {140, "unrecovered memory error"},
    {143, "failed to start"},
    {149, "NVLink error"},
});

// Empty for an event that does not blame its GPU. Xid 145 marks the victims of another GPU's 149.
std::string SeriousXid(const NodeEvent& event) {
  if (event.kind == NodeEventKind::kGpuLost) return "lost to the driver";
  if (event.kind != NodeEventKind::kXid) return "";
  const auto* known = std::ranges::find(kSeriousXids, event.code, &XidMeaning::code);
  const bool fatal_nvlink =
      event.fatal && event.code >= 144 && event.code <= 150 && event.code != 145;
  if (known == kSeriousXids.end() && !fatal_nvlink) return "";
  return fmt::format("Xid {} ({}){}", event.code, fatal_nvlink ? "NVLink error" : known->meaning,
                     event.count > 1 ? fmt::format(" {} times", FormatCount(event.count)) : "");
}

class GpuHealth {
 public:
  GpuHealth(Examination& exam, const DeviceSummary& gpu) : exam_(exam), gpu_(gpu) {}

  void Check() {
    const bool memory = CheckMemory();
    if (!CheckXids() && !memory) CheckDriver();
  }

 private:
  bool Report(Cause cause, Gravity gravity, double severity, std::string headline,
              std::string evidence, std::string advice) {
    exam_.symptoms.push_back({.cause = cause,
                              .gravity = gravity,
                              .device = gpu_.device,
                              .severity = severity,
                              .headline = std::move(headline),
                              .evidence = std::move(evidence),
                              .advice = {std::move(advice)}});
    return true;
  }

  // For a fault that stops work, or that does not touch it: neither makes a rank late.
  bool ReportBreakage(bool can_hang, Cause cause, std::string headline, std::string evidence,
                      std::string advice) {
    Report(cause, Gravity::kFault, 1, std::move(headline), std::move(evidence), std::move(advice));
    exam_.symptoms.back().explains_share = 0;
    exam_.symptoms.back().can_hang = can_hang;
    return true;
  }

  std::string ResetAdvice() const {
    return fmt::format("Have the GPU reset once {} is idle: `nvidia-smi {}-r`",
                       exam_.patient.label(), Examination::GpuFlag(gpu_.device.gpu));
  }

  std::string ServiceAdvice() const {
    return fmt::format(
        "Have {} drained and the GPU tested; `laggard export --format bundle` packs "
        "the evidence for its vendor.",
        exam_.patient.label());
  }

  std::string StallText() const {
    const double query_s = gpu_.Most(Metric::kQueryNs).value_or(0) / kSecondNs;
    const bool alone = std::ranges::any_of(exam_.Gpus(), [&](const DeviceSummary* other) {
      return other->Most(Metric::kQueryNs).value_or(0) / kSecondNs < query_s / 2;
    });
    return query_s >= (alone ? kStuckQueryS : kStuckDriverS)
               ? "a query to its driver took " + FormatDuration(query_s)
               : "";
  }

  bool CheckMemory() {
    const double rate = gpu_.PerSecond(Metric::kCorrectedErrors).value_or(0);
    if (rate >= kCorrectedPerSecond && gpu_.Rise(Metric::kCorrectedErrors) >= kFewestCorrected) {
      const auto usual = exam_.norms.Low(gpu_, &DeviceSummary::PerSecond, Metric::kCorrectedErrors);
      const std::string stall = StallText();
      Report(Cause::kMemoryErrors,
             rate >= kCorrectedStormPerSecond ? Gravity::kFault : Gravity::kOddity, rate,
             "correcting memory errors",
             fmt::format("{} a second{}{}", Figure(rate),
                         usual ? fmt::format(" against its peers' {}", Figure(*usual)) : "",
                         stall.empty() ? "" : "; " + stall),
             ServiceAdvice());
    }
    if (gpu_.Most(Metric::kRemapFailed) == 1) {
      return ReportBreakage(false, Cause::kMemoryErrors, "out of spare memory rows",
                            "a row remap has failed", ServiceAdvice());
    }
    if (const double errors = gpu_.Rise(Metric::kUncorrectedErrors).value_or(0); errors > 0) {
      return ReportBreakage(true, Cause::kMemoryErrors, "hit by uncorrectable memory errors",
                            "their count rose by " + Figure(errors), ServiceAdvice());
    }
    if (gpu_.Last(Metric::kRemapPending) == 1) {
      const double rows = gpu_.Last(Metric::kRemappedRows).value_or(0);
      return ReportBreakage(
          false, Cause::kMemoryErrors, "waiting for a pending row remap",
          rows > 0 ? Plural(static_cast<uint64_t>(rows), "bad row") + " so far" : "",
          ResetAdvice());
    }
    if (gpu_.Last(Metric::kUncorrectedErrors) > 0) {
      exam_.remarks.push_back(fmt::format("{} has an old total of {} uncorrectable errors",
                                          Describe(gpu_.device),
                                          Figure(*gpu_.Last(Metric::kUncorrectedErrors))));
    }
    return rate >= kCorrectedStormPerSecond;
  }

  bool CheckXids() {
    std::vector<std::string> serious;
    bool contained = true;
    std::optional<int64_t> time_ns;
    for (const NodeEvent& event : gpu_.events) {
      if (event.kind == NodeEventKind::kGpuLost &&
          std::ranges::count(gpu_.events, 79, &NodeEvent::code) > 0)
        continue;
      if (std::string text = SeriousXid(event); !text.empty()) {
        serious.push_back(std::move(text));
        contained &= event.code == 94;
        time_ns = std::max(time_ns, event.time_ns);
      } else if (event.kind == NodeEventKind::kXid) {
        exam_.remarks.push_back(fmt::format("Xid {} on {} is no sign of a sick GPU by itself",
                                            event.code, Describe(gpu_.device)));
      }
    }
    if (serious.empty()) return false;
    ReportBreakage(
        true, Cause::kXid, "reporting a serious error", FormatList(serious),
        contained ? "Restart the job. If the error recurs, have the GPU tested." : ServiceAdvice());
    exam_.symptoms.back().time_ns = time_ns;
    // One with no time may be weeks old.
    if (time_ns) exam_.symptoms.back().explains_share.reset();
    return true;
  }

  void CheckDriver() {
    if (gpu_.Last(Metric::kRecoveryAction) > 0) {
      ReportBreakage(true, Cause::kXid, "in need of recovery, the driver says",
                     "recovery action " + Figure(*gpu_.Last(Metric::kRecoveryAction)),
                     ResetAdvice());
    } else if (std::string stall = StallText(); !stall.empty()) {
      ReportBreakage(true, Cause::kUnknown, "not answering the driver", std::move(stall),
                     ServiceAdvice());
    }
  }

  Examination& exam_;
  const DeviceSummary& gpu_;
};

}  // namespace

void CheckGpuHealth(Examination& exam) {
  for (const DeviceSummary& device : exam.node().devices) {
    if (device.Count(Metric::kCorrectedErrors) > 0) exam.Cover("ECC errors");
    if (device.Count(Metric::kRemapPending) > 0) exam.Cover("row remaps");
    // A log may not say whose Xid it is.
    if (device.device.kind == DeviceKind::kGpu || device.device.kind == DeviceKind::kHost)
      GpuHealth(exam, device).Check();
  }
  if (exam.node().sees_xids) {
    // NVML keeps no history.
    exam.Cover(exam.node().recorded && exam.patient.ranks.empty() ? "new Xids" : "Xids");
  } else if (!exam.covered.empty()) {
    exam.remarks.emplace_back("the input cannot show Xids");
  }
  if (const uint64_t earlier = exam.node().earlier_events; earlier > 0)
    exam.remarks.push_back(Plural(earlier, "logged event") + " from before the job left out");
}

}  // namespace laggard
