// Check 2: whether the job really uses the links that the node has.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/parse_number.h"
#include "base/text.h"
#include "diagnosis/examination.h"

namespace laggard {
namespace {

constexpr double kBusyBytesPerSecond = 2e7;

bool Holds(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

class Transport {
 public:
  explicit Transport(Examination& exam) : exam_(exam), ranks_(exam.Ranks()) {
    for (const DeviceSummary* port : exam.node().OfKind(DeviceKind::kPort)) {
      if (port->Last(Metric::kLinkUp) == 1) ++active_ports_;
      if (const auto sent = port->PerSecond(Metric::kSentBytes))
        rdma_bytes_per_s_ = rdma_bytes_per_s_.value_or(0) + *sent;
    }
  }

  void Check() {
    if (Any(Property::kNetwork, "") || Any(Property::kChannelPaths, ""))
      exam_.Cover("the transport in NCCL's log");
    if (!CheckTcpFallback()) CheckGpuDirect();
    CheckNvlinkUse();
  }

 private:
  bool Any(Property property, std::string_view part) const {
    return std::ranges::any_of(ranks_, [&](const DeviceSummary* rank) {
      return !rank->Text(property).empty() && Holds(rank->Text(property), part);
    });
  }

  bool HasGpuModel(std::string_view part) const {
    return std::ranges::any_of(exam_.Gpus(), [&](const DeviceSummary* gpu) {
      return Holds(gpu->Text(Property::kModel), part);
    });
  }

  // Within one host, or one rack that NVLink joins, NCCL names a network and never uses it.
  bool LeavesHost() const {
    if (Any(Property::kChannelPaths, "NET/")) return true;
    if (Any(Property::kChannelPaths, "MNNVL") || HasGpuModel("GB200") || HasGpuModel("GB300"))
      return false;
    return exam_.spans_hosts || std::ranges::any_of(ranks_, [](const DeviceSummary* rank) {
             return ParseNumber<int>(rank->Text(Property::kNodeCount)) > 1;
           });
  }

  // Storage traffic goes one way; a collective's goes both.
  std::string BusyInterface() const {
    for (const DeviceSummary* interface : exam_.node().OfKind(DeviceKind::kInterface)) {
      const double sent = interface->PerSecond(Metric::kSentBytes).value_or(0);
      const double received = interface->PerSecond(Metric::kReceivedBytes).value_or(0);
      if (std::min(sent, received) >= std::max(kBusyBytesPerSecond, std::max(sent, received) / 2) &&
          rdma_bytes_per_s_ && *rdma_bytes_per_s_ < sent / 100) {
        return fmt::format("interface {} carries {} Gb/s each way", interface->device.name,
                           Figure(sent * 8e-9));
      }
    }
    return "";
  }

  bool LacksRdmaLibrary() const {
    return Any(Property::kLibraries, "") && !Any(Property::kLibraries, "verbs") &&
           !Any(Property::kLibraries, "fabric") && !Any(Property::kLibraries, "nccl-net");
  }

  bool CheckTcpFallback() {
    const bool leaves_host = LeavesHost();
    const bool stays = !exam_.job.ranks.empty() || Any(Property::kChannelPaths, "") ||
                       Any(Property::kNodeCount, "");
    if (!leaves_host && (stays || !Any(Property::kNetwork, ""))) return false;
    const bool logged =
        Any(Property::kChannelPaths, "NET/Socket") || Any(Property::kNetwork, "(tcp)") ||
        Any(Property::kNetwork, "(sockets)") ||
        (Any(Property::kNetwork, "Socket") && !Any(Property::kChannelPaths, "NET/"));
    // The agent lists every port, so there it is known when a node has none to fall back from.
    if (active_ports_ == 0 && (exam_.node().recorded || !logged)) {
      if (logged) exam_.remarks.emplace_back("NCCL uses TCP, and the node has no active RDMA port");
      return logged;
    }
    if (!logged && Any(Property::kNetwork, "")) return false;
    std::vector<std::string> signs;
    if (logged) signs.emplace_back("NCCL's log names a network of sockets");
    if (std::string busy = BusyInterface(); !busy.empty()) signs.push_back(std::move(busy));
    const bool rdma_quiet = rdma_bytes_per_s_.value_or(0) < kBusyBytesPerSecond;
    const bool lacks_library = LacksRdmaLibrary() && rdma_quiet;
    if (lacks_library) signs.emplace_back("no rank has loaded libibverbs or libfabric");
    if (signs.empty()) return false;
    if (active_ports_ > 0) {
      signs.push_back("the node has " + Plural(active_ports_, "active RDMA port") +
                      (rdma_bytes_per_s_ && rdma_quiet ? " with no traffic" : ""));
    }
    if (!leaves_host) signs.emplace_back("the log does not show whether the job spans hosts");
    exam_.symptoms.push_back({.cause = Cause::kTcpFallback,
                              .gravity = leaves_host ? Gravity::kFault : Gravity::kOddity,
                              .of_the_job = true,
                              .headline = "running NCCL over TCP, not RDMA",
                              .evidence = fmt::to_string(fmt::join(signs, "; ")),
                              .advice = {TcpAdvice(lacks_library)}});
    return true;
  }

  std::string TcpAdvice(bool lacks_library) const {
    if (exam_.Setting("NCCL_IB_DISABLE") == "1") return "Unset NCCL_IB_DISABLE.";
    if (exam_.Setting("NCCL_NET") == "Socket") return "Unset NCCL_NET.";
    if (lacks_library) {
      return "Install rdma-core (on EFA, libfabric and the OFI plugin) where the job runs, and "
             "give its container /dev/infiniband.";
    }
    return fmt::format(
        "{} that the job sees them (`ibv_devinfo` inside its container) and that "
        "NCCL_IB_HCA names them; `NCCL_DEBUG=INFO` says why NCCL passed them over.",
        active_ports_ > 0 ? "The ports are up: check" : "If the nodes have RDMA ports, check");
  }

  // Some channels go through host memory by design; the fault is that all do.
  void CheckGpuDirect() {
    if (!Any(Property::kChannelPaths, "NET/") || Any(Property::kChannelPaths, "GDRDMA")) return;
    std::string evidence = "no network channel in NCCL's log has GDRDMA";
    const auto explained = std::ranges::find_if(ranks_, [](const DeviceSummary* rank) {
      return !rank->Text(Property::kGpuDirectOff).empty();
    });
    if (explained != ranks_.end()) evidence += ": " + (*explained)->Text(Property::kGpuDirectOff);
    const std::string level = exam_.Setting("NCCL_NET_GDR_LEVEL");
    // GeForce cards have no GPUDirect at all, nor have many instance types with other networks.
    const bool could = Any(Property::kChannelPaths, "NET/IB") && !HasGpuModel("GeForce");
    exam_.symptoms.push_back(
        {.cause = Cause::kGpuDirectOff,
         .gravity = could ? Gravity::kFault : Gravity::kHint,
         .of_the_job = true,
         .headline = "copying network traffic through host memory, with GPUDirect RDMA off",
         .evidence = std::move(evidence),
         .advice = {level.empty()
                        ? "If these GPUs support GPUDirect, have nvidia_peermem or the open "
                          "driver's DMA-BUF enabled, and use a current NCCL."
                        : "Unset NCCL_NET_GDR_LEVEL, which is " + level + "."}});
  }

  void CheckNvlinkUse() {
    if (ranks_.size() < 2 || exam_.job.operations == 0) return;
    const bool hidden = std::ranges::all_of(
        ranks_, [](const DeviceSummary* rank) { return rank->Last(Metric::kVisibleGpus) == 1; });
    const bool disabled = exam_.Setting("NCCL_P2P_DISABLE") == "1";
    const bool logged = Any(Property::kChannelPaths, "SHM") && !Any(Property::kChannelPaths, "P2P");
    const bool unused = std::ranges::all_of(ranks_, [&](const DeviceSummary* rank) {
      const DeviceSummary* gpu = exam_.GpuOf(*rank);
      if (gpu == nullptr || std::max(gpu->Last(kNvlinksUp), gpu->Last(Metric::kNvlinkPeers)) <= 0)
        return false;
      const std::optional<double> sent = gpu->Last(kNvlinkBytesPerSecond);
      return sent ? *sent == 0 : logged;
    });
    if (!unused || !(hidden || disabled || logged)) return;
    exam_.symptoms.push_back(
        {.cause = Cause::kNvlink,
         .gravity = Gravity::kFault,
         .of_the_job = true,
         .headline = "leaving the NVLinks unused",
         .evidence = disabled ? "NCCL_P2P_DISABLE is 1"
                     : hidden ? "they carry nothing, and each rank sees only its own GPU"
                              : "NCCL's log has its ranks talk through host memory",
         .advice = {disabled ? "Unset NCCL_P2P_DISABLE."
                             : "Let each rank see all of the node's GPUs: ask Slurm for "
                               "`--gpus-per-node`, not `--gpus-per-task`."}});
  }

  Examination& exam_;
  const std::vector<const DeviceSummary*> ranks_;
  size_t active_ports_ = 0;
  std::optional<double> rdma_bytes_per_s_;
};

}  // namespace

void CheckTransport(Examination& exam) { Transport(exam).Check(); }

}  // namespace laggard
