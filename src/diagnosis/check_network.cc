// Check 2, between nodes: the RDMA ports.

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "diagnosis/examination.h"

namespace laggard {
namespace {

constexpr double kFewestErrors = 10;
constexpr double kErrorsPerSecond = 0.1;
constexpr double kRetransmissionsPerSecond = 10;
constexpr double kTimesPeers = 10;
constexpr double kBusyBytesPerSecond = 1e7;
// A boot or a restart of the driver takes a link down once or twice.
constexpr uint64_t kLoggedFlaps = 3;

class Port {
 public:
  Port(Examination& exam, const DeviceSummary& port) : exam_(exam), port_(port) {}

  void Check() {
    if (CheckFlaps() || CheckState() || CheckRate() || CheckErrors()) return;
    CheckPcie();
  }

  // Empty where neither NCCL's log nor a counter tells.
  std::optional<bool> InUse() const {
    for (const DeviceSummary* rank : exam_.Ranks()) {
      const std::string& used = rank->Text(Property::kPortsInUse);
      if (std::ranges::count(SplitList(used), port_.device.name) > 0) return true;
    }
    const std::optional<double> sent = port_.PerSecond(Metric::kSentBytes);
    return sent ? std::optional(*sent >= kBusyBytesPerSecond) : std::nullopt;
  }

 private:
  bool Report(Gravity gravity, double severity, std::string headline, std::string evidence,
              Cause cause = Cause::kNic) {
    exam_.symptoms.push_back(
        {.cause = cause,
         .gravity = gravity,
         .device = port_.device,
         .severity = severity,
         .can_hang = cause == Cause::kNic,
         .headline = std::move(headline),
         .evidence = std::move(evidence),
         .advice = {fmt::format(cause == Cause::kNic
                                    ? fmt::runtime("Have the cable, the optics and the switch port "
                                                   "of {} on {} checked.")
                                    : fmt::runtime("Have the adapter of {} on {} reseated."),
                                port_.device.name, exam_.patient.label())}});
    return true;
  }

  bool CheckFlaps() {
    for (const NodeEvent& event : port_.events) {
      if (event.kind == NodeEventKind::kLinkDown && event.count >= kLoggedFlaps) {
        return Report(Gravity::kFault, static_cast<double>(event.count), "flapping",
                      fmt::format("the log has it going down {} times", FormatCount(event.count)));
      }
    }
    const double downs = port_.Rise(Metric::kLinkDowns).value_or(0);
    const double recoveries = port_.Rise(Metric::kLinkRecoveries).value_or(0);
    if (downs + recoveries == 0) return false;
    return Report(downs + recoveries >= 2 ? Gravity::kFault : Gravity::kHint, downs + recoveries,
                  "flapping",
                  fmt::format("link downs rose by {} and recoveries by {}", Figure(downs),
                              Figure(recoveries)));
  }

  bool CheckState() {
    if (port_.Last(Metric::kLinkUp) != 0) return false;
    if (port_.Most(Metric::kLinkUp) == 1)
      return Report(Gravity::kFault, 1, "down", "it was up earlier");
    // Files that name no host may be of other clusters, so one of them is too few to go by.
    const double share = exam_.patient.host.empty() ? 0.4 : 0.6;
    if (exam_.norms.Quantile(port_, &DeviceSummary::Last, Metric::kLinkUp, share) == 1)
      return Report(Gravity::kOddity, 1, "down", "it is up on the other hosts");
    exam_.remarks.push_back(
        fmt::format("{} is down{}, as an unused port may be", port_.device.name,
                    port_.Last(Metric::kLinkTraining) == 1 ? " and looking for a link" : ""));
    return true;
  }

  bool CheckRate() {
    const std::optional<double> rate_mbps = port_.Last(Metric::kLinkRateMbps);
    if (!rate_mbps || *rate_mbps <= 0) return false;
    const auto slower_than = [&](std::optional<double> usual_mbps, Gravity gravity,
                                 std::string_view where) {
      return usual_mbps > *rate_mbps / 0.9 &&
             Report(gravity, 1 - *rate_mbps / *usual_mbps, "linked at a low rate",
                    fmt::format("{} Gb/s against {} {}", Figure(*rate_mbps / 1000),
                                Figure(*usual_mbps / 1000), where));
    };
    const DeviceSummary* before = exam_.Before(port_);
    const auto elsewhere_mbps =
        exam_.norms.High(port_, &DeviceSummary::Last, Metric::kLinkRateMbps);
    return slower_than(elsewhere_mbps, Gravity::kOddity, "on the other hosts") ||
           slower_than(
               std::max(port_.Most(Metric::kLinkRateMbps),
                        before != nullptr ? before->Mean(Metric::kLinkRateMbps) : std::nullopt),
               Gravity::kOddity, "before") ||
           (!elsewhere_mbps && InUse() != false &&
            slower_than(RateOfItsLikeMbps(), Gravity::kHint, "on the host's other such ports"));
  }

  // The slowest of the others: ports that are slower for storage come in pairs.
  std::optional<double> RateOfItsLikeMbps() const {
    std::optional<double> slowest;
    for (const DeviceSummary* other : exam_.node().OfKind(DeviceKind::kPort)) {
      const std::optional<double> rate_mbps = other->Last(Metric::kLinkRateMbps);
      const auto alike = [&](Property property) {
        return other->Text(property) == port_.Text(property);
      };
      if (other != &port_ && rate_mbps && other->Last(Metric::kLinkUp) != 0 &&
          alike(Property::kModel) && alike(Property::kLinkLayer) &&
          Port(exam_, *other).InUse() != false)
        slowest = std::min(*rate_mbps, slowest.value_or(*rate_mbps));
    }
    return slowest;
  }

  // Waits, discards and congestion notices are mostly caused elsewhere, and are not blamed.
  bool CheckErrors() {
    for (const auto& [metric, limit, noun] :
         {std::tuple(Metric::kLinkErrors, kErrorsPerSecond, "errors"),
          std::tuple(Metric::kRetransmissions, kRetransmissionsPerSecond, "retransmissions")}) {
      const double rate = port_.PerSecond(metric).value_or(0);
      const auto usual = exam_.norms.Low(port_, &DeviceSummary::PerSecond, metric);
      if (rate < limit || port_.Rise(metric) < kFewestErrors) continue;
      const bool alone = usual && rate >= kTimesPeers * *usual;
      return Report(alone || metric == Metric::kLinkErrors ? Gravity::kOddity : Gravity::kHint,
                    rate, "losing packets",
                    fmt::format("{} {} a second{}", Figure(rate), noun,
                                usual ? fmt::format(" against {} elsewhere", Figure(*usual)) : ""));
    }
    return false;
  }

  void CheckPcie() {
    const std::optional<double> generation = port_.Last(Metric::kPcieGeneration);
    const std::optional<double> width = port_.Last(Metric::kPcieWidth);
    const auto usual_generation =
        exam_.norms.High(port_, &DeviceSummary::Last, Metric::kPcieGeneration);
    const auto usual_width = exam_.norms.High(port_, &DeviceSummary::Last, Metric::kPcieWidth);
    if (!generation || !width || !usual_generation || !usual_width) return;
    if (*generation >= *usual_generation && *width >= *usual_width) return;
    Report(Gravity::kOddity, 1, "on a slow PCIe link",
           fmt::format("Gen{:.0f} x{:.0f} against Gen{:.0f} x{:.0f} on the other hosts",
                       *generation, *width, *usual_generation, *usual_width),
           Cause::kPcie);
  }

  Examination& exam_;
  const DeviceSummary& port_;
};

}  // namespace

void CheckNetwork(Examination& exam) {
  for (const DeviceSummary& device : exam.node().devices) {
    const bool is_port = device.device.kind == DeviceKind::kPort;
    if (is_port && device.Count(Metric::kLinkUp) > 0) exam.Cover("RDMA ports");
    if (is_port && device.Rise(Metric::kSentBytes)) exam.Cover("their counters");
    // The kernel's log names a port by its interface.
    if (is_port || (device.device.kind == DeviceKind::kInterface && !device.events.empty()))
      Port(exam, device).Check();
  }
}

}  // namespace laggard
