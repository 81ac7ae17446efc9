#include "sensors/rdma_ports.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "base/parse_number.h"
#include "sensors/kernel_file.h"

namespace laggard::sensors {
namespace {

struct Counter {
  std::string_view file;
  Metric metric;
  int bits = 64;  // a narrower one stays at its maximum
  int64_t scale = 1;
};

// Those with the same metric are summed.
constexpr std::array kCounters = {
    Counter{"counters/port_xmit_data", Metric::kSentBytes, 32, 4},
    Counter{"counters/port_rcv_data", Metric::kReceivedBytes, 32, 4},
    Counter{"counters/link_downed", Metric::kLinkDowns, 8},
    Counter{"counters/link_error_recovery", Metric::kLinkRecoveries, 8},
    Counter{"counters/symbol_error", Metric::kLinkErrors, 16},
    Counter{"counters/port_rcv_errors", Metric::kLinkErrors, 16},
    Counter{"counters/port_rcv_remote_physical_errors", Metric::kLinkErrors, 16},
    Counter{"counters/local_link_integrity_errors", Metric::kLinkErrors, 4},
    Counter{"counters/excessive_buffer_overrun_errors", Metric::kLinkErrors, 4},
    Counter{"counters/port_xmit_discards", Metric::kDiscards, 16},
    Counter{"counters/port_xmit_wait", Metric::kSendWaitTicks, 32},
    // mlx5
    Counter{"hw_counters/out_of_buffer", Metric::kDiscards},
    Counter{"hw_counters/packet_seq_err", Metric::kRetransmissions},
    Counter{"hw_counters/out_of_sequence", Metric::kRetransmissions},
    Counter{"hw_counters/local_ack_timeout_err", Metric::kRetransmissions},
    Counter{"hw_counters/roce_adp_retrans", Metric::kRetransmissions},
    Counter{"hw_counters/np_cnp_sent", Metric::kCongestionNotices},
    Counter{"hw_counters/rp_cnp_handled", Metric::kCongestionNotices},
    // EFA
    Counter{"hw_counters/tx_bytes", Metric::kSentBytes},
    Counter{"hw_counters/rx_bytes", Metric::kReceivedBytes},
    Counter{"hw_counters/rx_drops", Metric::kDiscards},
    Counter{"hw_counters/retrans_pkts", Metric::kRetransmissions},
    Counter{"hw_counters/retrans_timeout_events", Metric::kRetransmissions}};

bool CountsBytes(Metric metric) {
  return metric == Metric::kSentBytes || metric == Metric::kReceivedBytes;
}

// "4: ACTIVE"
std::optional<int> ReadState(const std::string& path) {
  const std::string text = ReadText(path);
  return ParseNumber<int>(text.substr(0, text.find(':')));
}

// Returns true if the port is up.
bool AddState(const std::string& folder, uint32_t device, SampleBuilder& out) {
  constexpr int kActive = 4;
  constexpr int kPolling = 2;
  constexpr int kTraining = 4;
  constexpr int kRecovering = 6;
  const std::optional<int> state = ReadState(folder + "/state");
  if (!state) {
    out.AddUnreadable(device, CheckName::kLinks, "the port's state cannot be read");
    return false;
  }
  const bool is_up = state == kActive;
  const int physical = is_up ? 0 : ReadState(folder + "/phys_state").value_or(0);
  out.Add(device, Metric::kLinkUp, is_up);
  out.Add(device, Metric::kLinkTraining,
          physical == kPolling || physical == kTraining || physical == kRecovering);
  // "400 Gb/sec (4X NDR)". A port that is down gives a rate that means nothing.
  const std::string rate = is_up ? ReadText(folder + "/rate") : "";
  if (const auto gbps = ParseNumber<double>(rate.substr(0, rate.find(' '))); gbps > 0) {
    out.Add(device, Metric::kLinkRateMbps, std::llround(*gbps * 1000));
  }
  return is_up;
}

void AddLabels(const std::string& adapter, const std::string& folder, uint32_t device,
               SampleBuilder& out) {
  std::error_code ignored;
  const bool is_efa =
      std::filesystem::read_symlink(adapter + "/device/driver", ignored).filename() == "efa";
  out.Add(device, Property::kLinkLayer, is_efa ? "EFA" : ReadText(folder + "/link_layer"));
  out.Add(device, Property::kModel, ReadText(adapter + "/hca_type"));
  out.Add(device, Property::kFirmwareVersion, ReadText(adapter + "/fw_ver"));
  std::string interfaces;
  for (const std::string& name : ListFolder(adapter + "/device/net")) AppendItem(interfaces, name);
  out.Add(device, Property::kInterfaces, interfaces);
}

}  // namespace

RdmaPorts::Port RdmaPorts::Find(const std::string& adapter, const std::string& folder) {
  Port port{adapter, folder, PciPath(adapter + "/device")};
  for (size_t i = 0; i < kCounters.size(); ++i) {
    // Broadcom's adapters give their bytes both ways.
    const bool is_counted =
        CountsBytes(kCounters[i].metric) && std::ranges::any_of(port.counters, [&](size_t known) {
          return kCounters[known].metric == kCounters[i].metric;
        });
    if (!is_counted && Exists(fmt::format("{}/{}", folder, kCounters[i].file))) {
      port.counters.push_back(i);
    }
  }
  return port;
}

void RdmaPorts::AddCounters(const Port& port, bool with_errors, bool is_up, uint32_t device,
                            SampleBuilder& out) {
  std::map<Metric, std::optional<int64_t>> sums;  // empty once a part is missing
  for (const size_t index : port.counters) {
    const Counter& counter = kCounters[index];
    if (!with_errors && !CountsBytes(counter.metric)) continue;
    const std::optional<int64_t> count =
        ReadNumber(fmt::format("{}/{}", port.folder, counter.file));
    const bool is_full = counter.bits < 64 && count == (int64_t{1} << counter.bits) - 1;
    if (is_up && (!count || is_full)) {
      out.AddUnreadable(device, CheckName::kLinks,
                        fmt::format("{} {}", counter.file.substr(counter.file.find('/') + 1),
                                    count ? "is stuck at its maximum" : "cannot be read"));
    }
    std::optional<int64_t>& sum = sums.try_emplace(counter.metric, 0).first->second;
    if (!count || (is_full && CountsBytes(counter.metric))) sum.reset();
    if (sum) *sum += *count * counter.scale;
  }
  for (const auto& [metric, sum] : sums) out.Add(device, metric, sum);
}

PortsAnswer RdmaPorts::Read(const Round& round) {
  const bool costly = costly_.IsDue(round);
  if (costly) {
    std::map<std::string, Port> known = std::exchange(ports_, {});
    for (const std::string& name : ListFolder(folder_)) {
      const std::string adapter = fmt::format("{}/{}", folder_, name);
      for (const int64_t number : ListNumbers(adapter + "/ports")) {
        const std::string port = fmt::format("{}:{}", name, number);
        ports_[port] = known.contains(port)
                           ? std::move(known[port])
                           : Find(adapter, fmt::format("{}/ports/{}", adapter, number));
      }
    }
  }
  PortsAnswer answer;
  SampleBuilder out(answer.sample);
  for (const auto& [name, port] : ports_) {
    const uint32_t device = out.IndexOf({DeviceKind::kPort, name});
    AddCounters(port, costly, AddState(port.folder, device, out), device, out);
    if (!costly) continue;
    answer.paths[name] = port.path;
    AddLabels(port.adapter, port.folder, device, out);
    for (const auto& [metric, value] : port.path.Narrowest().Readings()) {
      out.Add(device, metric, value);
    }
    out.Add(device, Metric::kPcieReplays, port.path.CorrectedErrors());
    out.Add(device, Metric::kNumaNode, port.path.numa_node());
    out.Add(device, Property::kNearCpus, port.path.near_cpus());
  }
  return answer;
}

std::string NearestPorts(const PciPath& gpu, const std::map<std::string, PciPath>& ports) {
  std::string names;
  int best = 1;
  for (const auto& [name, path] : ports) {
    const int nearness = gpu.Nearness(path);
    if (nearness > best) names.clear();
    best = std::max(best, nearness);
    if (nearness == best) AppendItem(names, name);
  }
  return names;
}

}  // namespace laggard::sensors
