#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "model/check.h"
#include "model/process.h"

namespace laggard {

// The numbers of these enums are stored in recordings: add to them, never renumber. A reader
// passes on numbers that it does not know, and the checks ignore them.
enum class DeviceKind : uint8_t {
  kHost,
  kGpu,
  kNvlink,     // `name` is its number on `gpu`
  kPort,       // of an RDMA adapter; `name` is "mlx5_0:1"
  kInterface,  // of the kernel's network; `name` is "eth0"
  kRank,       // a process of the job
  kNeighbour,  // a process outside the job; with a `gpu`, its use of that GPU
};

// Something on a node that has readings.
struct Device {
  DeviceKind kind = DeviceKind::kHost;
  std::string name;
  Gpu gpu;                     // whichever of its three names are known
  std::optional<int64_t> pid;  // a rank's is the one in its own recording

  bool operator==(const Device&) const = default;
};

// Those marked "total" only rise, and a fall is a reset. Flags are 0 or 1.
enum class Metric : uint16_t {
  // GPUs
  kSmClockMhz = 0,
  kMaxSmClockMhz,
  kMemoryClockMhz,
  kClockReasons,  // NVML's mask
  kUtilisationPercent,
  kTemperatureC,
  kMemoryTemperatureC,
  kPowerMw,
  kPowerLimitMw,  // the enforced one
  kDefaultPowerLimitMw,
  kPowerCapNs,         // total
  kSoftwareThermalNs,  // total
  kHardwareThermalNs,  // total
  kPowerBrakeNs,       // total
  kCorrectedErrors,    // total, since the driver was loaded
  kUncorrectedErrors,  // total, the same
  kRemapPending,       // flag; also a page that waits to be retired
  kRemapFailed,        // flag
  kRemappedRows,
  kRecoveryAction,  // NVML's number; 0 is none
  kFabricFailed,    // flag: it should have joined an NVLink fabric, and has not
  kQueryNs,         // how long the driver took to give this sample, or has taken so far
  kNvlinkPeers,     // the GPUs that it can reach over NVLink

  // GPUs and ports. A port's link is the narrowest on its way to the root.
  kPcieGeneration = 40,
  kPcieWidth,
  kMaxPcieGeneration,
  kMaxPcieWidth,
  kPcieReplays,  // total; for a port, corrected PCIe errors
  kNumaNode,

  // NVLinks, ports and interfaces. A GPU may carry the totals of all its NVLinks.
  kLinkUp = 60,        // flag
  kLinkRateMbps,       // megabits
  kSentBytes,          // total
  kReceivedBytes,      // total
  kLinkDowns,          // total
  kLinkRecoveries,     // total
  kLinkErrors,         // total: CRC, symbol, receive and integrity errors
  kRetransmissions,    // total: replays, lost packets and time-outs
  kDiscards,           // total
  kSendWaitTicks,      // total
  kCongestionNotices,  // total
  kLinkTraining,       // flag: down, and looking for its other end

  // Hosts, ranks and neighbours
  kCpuTimeNs = 80,    // total; a host's is the busy time of all its CPUs
  kCpuCount,          // host: online
  kNumaNodeCount,     // host
  kCpuPressureNs,     // total, "some"; a rank's is its cgroup's
  kMemoryPressureNs,  // total, the same
  kIoPressureNs,      // total, the same
  kAvailableMemoryBytes,
  kRunQueueWaitNs,        // total; of a rank's threads, the one that waited most in each interval
  kWorkerCount,           // a rank's child processes
  kWorkerCpuTimeNs,       // total, of all of them
  kWorkerRunQueueWaitNs,  // total, of all of them
  kQuotaMilliCpus,        // of the cgroup, its own or a parent, that throttles it most
  kQuotaPeriods,          // total, of that cgroup
  kThrottledPeriods,      // total, of that cgroup
  kThrottledNs,           // total, of that cgroup
  kMajorFaults,           // total
  kReadBytes,             // total, with its workers'
  kInDiskWait,            // flag: it or a worker is in state D
  kLastCpu,               // on which its main thread last ran
  kGpuMemoryBytes,
  kVisibleGpus,  // rank: how many CUDA_VISIBLE_DEVICES leaves it; absent if it hides none
};

// Lists are joined with commas. CPUs are in the kernel's form, "0-47,96-143".
enum class Property : uint16_t {
  kModel,  // GPU, port
  kSerial,
  kDriverVersion,    // host
  kKernelVersion,    // host
  kArchitecture,     // host: "x86_64"
  kSwitchPath,       // host: SLURM_TOPOLOGY_ADDR
  kVbiosVersion,     // GPU
  kFirmwareVersion,  // port
  kNearCpus,         // GPU, port
  kNearPorts,        // GPU: those with the shortest PCIe path
  kLinkLayer,        // port: "InfiniBand", "Ethernet" or "EFA"
  kInterfaces,       // port: the kernel's interfaces on the same adapter
  kAllowedCpus,      // rank, neighbour: of its main thread
  kMemoryNodes,      // rank: percent of its memory on each NUMA node, "0:90,1:10"
  kUser,             // neighbour
  kCgroup,           // rank: the one that holds its quota
  kLibraries,  // rank: file names of the NCCL, net plugin, verbs and libfabric libraries; or "none"
  // A rank's, from NCCL's log.
  kNcclVersion,
  kNetwork,       // "IB", "Socket", "AWS Libfabric"
  kChannelPaths,  // each that occurs, without numbers: "NET/IB/GDRDMA", "NET/Socket", "SHM"
  kPortsInUse,    // as named in Device::name
  kGpuDirectOff,  // the log's reason, where it gives one
  kNodeCount,     // of its largest communicator
};

// `device` indexes NodeSample::devices.
struct Reading {
  uint32_t device = 0;
  Metric metric = {};
  int64_t value = 0;

  bool operator==(const Reading&) const = default;
};

struct Label {
  uint32_t device = 0;
  Property property = {};
  std::string text;

  bool operator==(const Label&) const = default;
};

enum class NodeEventKind : uint8_t {
  kXid,
  kSwitchError,  // an NVSwitch's SXid, from the kernel or Fabric Manager
  kLinkDown,
  kFabricManagerFailure,
  kOutOfMemoryKill,
  kGpuLost,
};

struct NodeEvent {
  uint32_t device = 0;
  NodeEventKind kind = {};
  int64_t code = 0;
  bool fatal = false;              // its source says so
  std::optional<int64_t> time_ns;  // Unix time, where the source gives one beyond doubt
  uint64_t count = 1;
  std::string text;  // the source's first line on it, cut short

  bool operator==(const NodeEvent&) const = default;
};

// A part of a check that was tried and failed. What the hardware simply lacks is not one.
struct Unreadable {
  uint32_t device = 0;
  CheckName check = {};
  std::string reason;  // "NVML timed out"

  bool operator==(const Unreadable&) const = default;
};

// A node at one moment. It need not hold every device or metric. A label holds until another
// replaces it; a recording restates labels at the start of each segment.
struct NodeSample {
  int64_t host_ns = 0;  // Unix time; 0 when unknown
  std::vector<Device> devices;
  std::vector<Reading> readings;
  std::vector<Label> labels;
  std::vector<NodeEvent> events;
  std::vector<Unreadable> unreadable;
  bool sees_xids = false;  // an Xid would have been among the events

  bool operator==(const NodeSample&) const = default;
};

// Whose samples these are.
struct Node {
  std::string host;        // empty when unknown
  std::string input_kind;  // for people: "Laggard agent", "nvidia-smi -q"
  std::string file;        // of a snapshot
  // Pasted output, which counts for the whole of a job whenever it was taken.
  bool snapshot = false;

  bool operator==(const Node&) const = default;
};

// One node's samples in order of time. Like a BlockSource, it holds little between calls.
class NodeSource {
 public:
  virtual ~NodeSource() = default;

  virtual const Node& node() const = 0;
  // Replaces `sample` with the next, or returns false. Damage adds to `notes` and never throws.
  virtual bool Next(NodeSample& sample, std::vector<std::string>& notes) = 0;
};

// What one file says of one node.
struct NodeSnapshot {
  Node node;
  NodeSample sample;
  std::vector<std::string> notes;  // what was skipped, as sentences that name the file

  bool operator==(const NodeSnapshot&) const = default;
};

// Adds to a sample, and lists each device once.
class SampleBuilder {
 public:
  explicit SampleBuilder(NodeSample& sample) : sample_(sample) {}

  uint32_t IndexOf(const Device& device);
  void Add(uint32_t device, Metric metric, std::optional<int64_t> value);  // none if empty
  void Add(uint32_t device, Property property, std::string text);          // none if empty
  void AddUnreadable(uint32_t device, CheckName check, std::string reason);

 private:
  NodeSample& sample_;
};

// "00000000:9B:00.0" and "0000:9b:00" give "0000:9b:00.0". Empty if it is no address.
std::string CanonicalPciAddress(std::string_view text);

}  // namespace laggard
