// Check 1: clocks, power and heat.

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "base/time.h"
#include "diagnosis/examination.h"
#include "model/reading_names.h"

namespace laggard {
namespace {

using enum ClockReason;

// A reason that blinks is no fault: it must hold for this share of the time, or for this long.
constexpr double kSustainedShare = 0.2;
constexpr double kSustainedS = 5;
// How far below its peers' a clock must be, by how little else points at the GPU.
constexpr double kWithReasonRatio = 0.97;
constexpr double kAloneRatio = 0.9;
constexpr double kLockedRatio = 0.85;
constexpr double kAtSameCapRatio = 0.9;
constexpr double kFarRatio = 0.8;
constexpr double kBusiestRatio = 0.7;  // heavy work alone takes a capped GPU this low
constexpr double kHeatedRatio = 0.75;  // of its own full clock
constexpr uint32_t kFewestSamples = 3;
constexpr double kHotC = 85;

class GpuClocks {
 public:
  GpuClocks(Examination& exam, const DeviceSummary& gpu)
      : exam_(exam),
        gpu_(gpu),
        clock_mhz_(gpu.Mean(kLoadedSmClockMhz)),
        peers_mhz_(Usual(kLoadedSmClockMhz)) {
    if (const DeviceSummary* before = exam.Before(gpu))
      before_mhz_ = before->Mean(kLoadedSmClockMhz);
  }

  void Check() {
    if (CheckHardwareSlowdown() || CheckHeat() || CheckPowerLimit() || !clock_mhz_) return;
    IsCapped() ? CheckClockAtCap() : CheckLock();
  }

 private:
  std::optional<double> Usual(Metric metric) const {
    return exam_.norms.High(gpu_, &DeviceSummary::Mean, metric);
  }

  // The driver's timers catch what polling misses.
  double Share(ClockReason reason, std::optional<Metric> timer = {}) const {
    const double timed = timer ? gpu_.PerSecond(*timer).value_or(0) / kSecondNs : 0;
    return std::clamp(timed, gpu_.Mean(FlagOf(reason)).value_or(0), 1.0);
  }

  bool IsSustained(ClockReason reason, Metric timer) const {
    const double share = Share(reason, timer);
    const double seconds = share * gpu_.Count(FlagOf(reason));
    const bool blinked = gpu_.Count(FlagOf(reason)) > 2 && seconds < 2;
    return (share >= kSustainedShare && !blinked) || seconds >= kSustainedS;
  }

  bool IsBelowPeers(double ratio) const {
    return clock_mhz_ && peers_mhz_ && *clock_mhz_ < ratio * *peers_mhz_;
  }

  // 0 when unknown.
  double FullClockMhz() const {
    return gpu_.Last(Metric::kMaxSmClockMhz).value_or(peers_mhz_.value_or(0));
  }

  // A fast chip that slows down may still be near its peers.
  bool HasFallen() const {
    return clock_mhz_ && before_mhz_ > *clock_mhz_ / 0.95 && (!peers_mhz_ || IsBelowPeers(0.98));
  }

  std::string ClockText() const {
    const std::optional<double> mhz = clock_mhz_ ? clock_mhz_ : gpu_.Mean(Metric::kSmClockMhz);
    if (!mhz) return "its clock is unknown";
    const std::string own = Figure(*mhz) + " MHz";
    if (IsBelowPeers(kWithReasonRatio))
      return fmt::format("{} against its peers' {}", own, Figure(*peers_mhz_));
    if (before_mhz_ && *mhz < *before_mhz_ * kWithReasonRatio)
      return fmt::format("{} against {} before", own, Figure(*before_mhz_));
    const std::optional<double> most_mhz = gpu_.Last(Metric::kMaxSmClockMhz);
    return most_mhz ? fmt::format("{} of at most {}", own, Figure(*most_mhz)) : own;
  }

  std::string HeatText() const {
    std::string text;
    if (const auto core_c = gpu_.Most(Metric::kTemperatureC)) {
      text = fmt::format("; up to {} °C", Figure(*core_c));
      const auto peers_c = exam_.norms.Low(gpu_, &DeviceSummary::Most, Metric::kTemperatureC);
      if (peers_c && *peers_c < *core_c) text += fmt::format(" against {}", Figure(*peers_c));
    }
    if (const auto memory_c = gpu_.Most(Metric::kMemoryTemperatureC); memory_c >= kHotC)
      text += fmt::format("; memory at {} °C", Figure(*memory_c));
    return text;
  }

  std::string ShareText(double share) const {
    return gpu_.Count(Metric::kClockReasons) > 1
               ? fmt::format("; throttled {} of the time", FormatPercent(share))
               : "";
  }

  // The share of its clock that it has lost.
  double Loss() const {
    const double reference_mhz =
        std::max({peers_mhz_.value_or(0), before_mhz_.value_or(0), clock_mhz_.value_or(1), 1.0});
    return 1 - clock_mhz_.value_or(reference_mhz) / reference_mhz;
  }

  bool Report(Cause cause, Gravity gravity, double severity, std::string headline,
              const std::string& more_evidence, std::string advice) {
    exam_.symptoms.push_back({.cause = cause,
                              .gravity = gravity,
                              .device = gpu_.device,
                              .severity = severity,
                              .headline = std::move(headline),
                              .evidence = ClockText() + more_evidence,
                              .advice = {std::move(advice)}});
    return true;
  }

  bool ReportHeat(Gravity gravity, double share, std::string headline) {
    return Report(Cause::kThermal, gravity, gravity == Gravity::kFault ? 1 + share : Loss(),
                  std::move(headline), HeatText() + ShareText(share),
                  fmt::format("Have the cooling of {} checked: fans, airflow, heat sinks. A cold "
                              "node passes, so test it under load.",
                              exam_.patient.label()));
  }

  bool ReportBrake(double share, std::string headline) {
    return Report(Cause::kPowerBrake, Gravity::kFault, share, std::move(headline), ShareText(share),
                  fmt::format("Have the power supplies and feeds of {} checked, and its BMC's "
                              "event log read: `ipmitool sel list`",
                              exam_.patient.label()));
  }

  bool CheckHardwareSlowdown() {
    if (IsSustained(kPowerBrake, Metric::kPowerBrakeNs))
      return ReportBrake(Share(kPowerBrake, Metric::kPowerBrakeNs), "held down by the power brake");
    if (IsSustained(kHardwareThermal, Metric::kHardwareThermalNs)) {
      return ReportHeat(Gravity::kFault, Share(kHardwareThermal, Metric::kHardwareThermalNs),
                        "in hardware thermal slowdown");
    }
    // This bit also blinks when the clock changes, so the clock must show it too.
    const double share = Share(kHardwareSlowdown);
    if (share < 0.5 || gpu_.Mean(Metric::kSmClockMhz).value_or(0) > kFarRatio * FullClockMhz())
      return false;
    if (gpu_.Count(Metric::kTemperatureC) == 0) {
      return Report(Cause::kUnknown, Gravity::kFault, share,
                    "in hardware slowdown, from heat or power", ShareText(share),
                    fmt::format("Have the cooling and the power supplies of {} checked.",
                                exam_.patient.label()));
    }
    return gpu_.Most(Metric::kTemperatureC) >= kHotC
               ? ReportHeat(Gravity::kFault, share, "in hardware slowdown, and hot")
               : ReportBrake(share, "in hardware slowdown while cool, as after a power fault");
  }

  bool CheckHeat() {
    if (!IsSustained(kSoftwareThermal, Metric::kSoftwareThermalNs)) return false;
    const bool slower = clock_mhz_ ? IsBelowPeers(kWithReasonRatio) || HasFallen()
                                   : gpu_.Most(Metric::kTemperatureC) >= kHotC;
    if (!slower && !(clock_mhz_ && *clock_mhz_ <= kHeatedRatio * FullClockMhz())) {
      exam_.remarks.push_back(Describe(gpu_.device) +
                              " is at its thermal limit, and not seen to be slower");
      return false;
    }
    return ReportHeat(slower || !peers_mhz_ ? Gravity::kOddity : Gravity::kHint,
                      Share(kSoftwareThermal, Metric::kSoftwareThermalNs), "throttled by heat");
  }

  bool IsCapped() const {
    const std::optional<double> limit_mw = gpu_.Mean(Metric::kPowerLimitMw);
    return Share(kPowerCap, Metric::kPowerCapNs) >= kSustainedShare ||
           (limit_mw && gpu_.Mean(Metric::kPowerMw) >= 0.95 * *limit_mw);
  }

  // True if the limit accounts for the clock.
  bool CheckPowerLimit() {
    const std::optional<double> limit_mw = gpu_.Mean(Metric::kPowerLimitMw);
    if (!limit_mw) return false;
    std::optional<double> usual_mw = Usual(Metric::kPowerLimitMw);
    if (const DeviceSummary* before = exam_.Before(gpu_))
      usual_mw = std::max(usual_mw, before->Mean(Metric::kPowerLimitMw));
    const std::optional<double> default_mw = gpu_.Last(Metric::kDefaultPowerLimitMw);
    // With no peers, only its default can tell; but a site may have lowered it on purpose.
    const bool alone = !usual_mw && IsCapped();
    if (alone) usual_mw = default_mw;
    if (usual_mw.value_or(0) <= *limit_mw / kWithReasonRatio) {
      if (default_mw > *limit_mw / kWithReasonRatio) {
        exam_.Remark(fmt::format("the power limit is {} W of a default {} W",
                                 Figure(*limit_mw / 1000), Figure(*default_mw / 1000)));
      }
      return false;
    }
    const bool bites = (IsCapped() || gpu_.Count(Metric::kClockReasons) == 0) &&
                       (IsBelowPeers(kWithReasonRatio) || HasFallen());
    // Makers give their cards of one model limits of their own.
    const double ratio = *limit_mw / *usual_mw;
    const bool by_design = default_mw && *default_mw <= *limit_mw && ratio > kFarRatio;
    if (!bites && (by_design || ratio > kAtSameCapRatio)) return IsCapped();
    Report(Cause::kPowerCap, by_design || alone ? Gravity::kHint : Gravity::kOddity,
           bites ? Loss() : 1 - ratio,
           bites ? "held down by a low power limit" : "set to a low power limit",
           fmt::format("; limit {} W against {} W", Figure(*limit_mw / 1000),
                       Figure(*usual_mw / 1000)),
           fmt::format("Ask an administrator to run on {}: `nvidia-smi {}-pl {:.0f}`",
                       exam_.patient.label(), Examination::GpuFlag(gpu_.device.gpu),
                       *usual_mw / 1000));
    if (clock_mhz_ && !bites) exam_.symptoms.back().explains_share = 0;
    return bites || IsCapped();
  }

  // GPUs that wait run at full clock, and other work takes other power: only the time that one
  // job's GPUs spend at the cap is a fair comparison.
  void CheckClockAtCap() {
    const std::optional<double> capped_mhz = gpu_.Mean(kCappedSmClockMhz);
    const std::optional<double> peers_capped_mhz = Usual(kCappedSmClockMhz);
    const bool fair = capped_mhz && peers_capped_mhz && !exam_.patient.ranks.empty();
    if (fair ? *capped_mhz >= kAtSameCapRatio * *peers_capped_mhz : !IsBelowPeers(kBusiestRatio))
      return;
    Report(Cause::kPowerCap, Gravity::kHint, Loss(),
           gpu_.Count(Metric::kPowerLimitMw) > 0 ? "slow at the same power cap as the others"
                                                 : "slow at its power cap",
           HeatText(),
           "A GPU that needs more power for the same clock is a weak chip or badly cooled: put "
           "the rank on another GPU to see which.");
  }

  // A clock that follows the load reaches its peers' at times, and a locked one never does.
  bool LooksLocked(Metric clock) const {
    return gpu_.Most(clock) < kLockedRatio * Usual(clock).value_or(0) &&
           (gpu_.Count(clock) >= kFewestSamples || Share(kApplicationClocks) >= kSustainedShare);
  }

  void CheckLock() {
    // Under sync boost another GPU sets the clock.
    if (Share(kSyncBoost) >= kSustainedShare) return;
    const std::optional<double> memory_mhz = gpu_.Mean(kLoadedMemoryClockMhz);
    const std::optional<double> peers_memory_mhz = Usual(kLoadedMemoryClockMhz);
    const bool slow_memory = memory_mhz && peers_memory_mhz > *memory_mhz / kAtSameCapRatio;
    const bool glimpse = gpu_.Count(kLoadedSmClockMhz) < kFewestSamples;
    if (!slow_memory && !IsBelowPeers(glimpse ? kFarRatio : kAloneRatio) && !HasFallen()) return;
    const std::string flag = Examination::GpuFlag(gpu_.device.gpu);
    const std::string memory = slow_memory
                                   ? fmt::format("; memory at {} MHz against {}",
                                                 Figure(*memory_mhz), Figure(*peers_memory_mhz))
                                   : "";
    const double loss = std::max(Loss(), slow_memory ? 1 - *memory_mhz / *peers_memory_mhz : 0);
    if (gpu_.Count(Metric::kClockReasons) == 0) {
      Report(Cause::kUnknown, Gravity::kHint, loss, "at a low clock, for no reason that was read",
             memory + HeatText(),
             fmt::format("On {}, under load, read why: `nvidia-smi {}-q -d PERFORMANCE,POWER`",
                         exam_.patient.label(), flag));
    } else {
      Report(Cause::kClockLocked,
             LooksLocked(slow_memory ? kLoadedMemoryClockMhz : kLoadedSmClockMhz) ? Gravity::kOddity
                                                                                  : Gravity::kHint,
             loss, "at a low clock that neither heat nor power explains", memory,
             fmt::format("Ask an administrator to lift any lock on {0}: `nvidia-smi {1}-r{2}c` and "
                         "`nvidia-smi {1}-rac`",
                         exam_.patient.label(), flag, slow_memory ? 'm' : 'g'));
    }
    exam_.symptoms.back().explains_share = loss;
  }

  Examination& exam_;
  const DeviceSummary& gpu_;
  const std::optional<double> clock_mhz_;
  const std::optional<double> peers_mhz_;
  std::optional<double> before_mhz_;
};

}  // namespace

void CheckClocks(Examination& exam) {
  size_t idle = 0;
  size_t loaded = 0;
  for (const DeviceSummary* gpu : exam.Gpus()) {
    if (gpu->Count(Metric::kSmClockMhz) > 0) exam.Cover("clocks");
    if (gpu->Count(Metric::kClockReasons) > 0) exam.Cover("throttle reasons");
    if (gpu->Count(Metric::kPowerLimitMw) > 0) exam.Cover("power limits");
    idle += gpu->Most(kLoaded) == 0;
    loaded += gpu->Most(kLoaded) == 1;
    GpuClocks(exam, *gpu).Check();
  }
  if (idle + loaded == 0 && !exam.covered.empty()) {
    exam.lacking.emplace_back("no clock was read beside its GPU's utilisation or throttle reasons");
  } else if (loaded == 0 && idle > 0 && !exam.node().recorded && !exam.patient.ranks.empty()) {
    exam.lacking.emplace_back("the GPUs were read while idle, not under the job");
  }
  if (idle > 0) exam.remarks.push_back(Plural(idle, "GPU") + " idle, so not compared under load");
}

}  // namespace laggard
