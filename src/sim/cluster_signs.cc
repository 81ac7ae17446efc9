#include "sim/cluster_signs.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/time.h"
#include "sim/costs.h"
#include "sim/recorder.h"

namespace laggard::sim {
namespace {

constexpr int64_t kFullClockMhz = 1980;
constexpr int64_t kFullPowerMw = 700'000;
constexpr int64_t kCappedPowerMw = 350'000;
constexpr int64_t kPowerCapReason = 0x4;  // nvmlClocksEventReasonSwPowerCap
constexpr int kCpusPerRank = 12;
constexpr int64_t kStackSampleNs = 100 * kMillisecondNs;
constexpr uint64_t kNetworkStepBytes = 512 << 10;

bool HasFault(const Moment& moment, FaultKind kind) {
  return moment.spec.fault.kind == kind && moment.faulty_ns > 0;
}

void AddGpu(SampleBuilder& sample, const Moment& moment, int rank, const Gpu& gpu) {
  const Fault& fault = moment.spec.fault;
  const bool is_capped = HasFault(moment, FaultKind::kSlowGpu) && rank == fault.rank;
  const bool is_hung = HasFault(moment, FaultKind::kHangAbsent);
  const Noise noise = Noise(moment.spec.seed).For(rank).For(moment.age_ns);
  const auto about = [&](double value, double spread) {
    return static_cast<int64_t>(value + spread * noise.For(static_cast<uint64_t>(value)).Bell());
  };
  const uint32_t device = sample.IndexOf({.kind = DeviceKind::kGpu, .gpu = gpu});
  using enum Metric;
  for (const auto& [metric, value] : std::initializer_list<std::pair<Metric, int64_t>>{
           {kSmClockMhz, is_capped ? about(kFullClockMhz / fault.factor, 12) : kFullClockMhz},
           {kMaxSmClockMhz, kFullClockMhz},
           {kClockReasons, is_capped ? kPowerCapReason : 0},
           {kUtilisationPercent, is_hung && rank == fault.rank ? 0 : about(96, 1)},
           {kTemperatureC, about(is_hung ? 41 : (is_capped ? 52 : 66) + rank % 3, 0.6)},
           {kPowerMw, about(is_hung ? 125'000 : (is_capped ? 340'000 : 610'000), 3000)},
           {kPowerLimitMw, is_capped ? kCappedPowerMw : kFullPowerMw},
           {kDefaultPowerLimitMw, kFullPowerMw},
           {kPowerCapNs, is_capped ? moment.faulty_ns : 0},
           {kCorrectedErrors, 0},
           {kUncorrectedErrors, 0},
           {kRemapPending, 0},
           {kPcieGeneration, 5},
           {kMaxPcieGeneration, 5},
           {kPcieWidth, 16},
           {kMaxPcieWidth, 16}}) {
    sample.Add(device, metric, value);
  }
  sample.Add(device, Property::kModel, "Simulated GPU");
  sample.Add(device, Property::kNearCpus, *gpu.index < kGpusPerHost / 2 ? "0-47" : "48-95");
}

void AddRank(SampleBuilder& sample, const Moment& moment, int rank) {
  const uint32_t device = sample.IndexOf(
      {.kind = DeviceKind::kRank, .name = "python", .pid = ProcessOf(moment.spec, rank).pid});
  const int first_cpu = rank % kGpusPerHost * kCpusPerRank;
  sample.Add(device, Metric::kCpuTimeNs, moment.age_ns);
  sample.Add(device, Metric::kRunQueueWaitNs, moment.age_ns / 1000);
  sample.Add(device, Property::kAllowedCpus,
             fmt::format("{}-{}", first_cpu, first_cpu + kCpusPerRank - 1));
}

void AddPort(SampleBuilder& sample, const Moment& moment, int first_rank) {
  const bool is_slow = HasFault(moment, FaultKind::kSlowNetworkLink) &&
                       HostOf(first_rank) == HostOf(moment.spec.fault.rank);
  const uint32_t device = sample.IndexOf({.kind = DeviceKind::kPort, .name = "mlx5_0:1"});
  sample.Add(device, Metric::kLinkUp, 1);
  sample.Add(device, Metric::kLinkRateMbps,
             static_cast<int64_t>(400'000 / (is_slow ? moment.spec.fault.factor : 1)));
  sample.Add(device, Metric::kSentBytes, moment.age_ns * 8);
  sample.Add(device, Metric::kReceivedBytes, moment.age_ns * 8);
  sample.Add(device, Metric::kLinkErrors, 0);
  sample.Add(device, Property::kLinkLayer, "InfiniBand");
}

using Stack = std::vector<Frame>;

Frame Python(std::string name, std::string file, int32_t line) {
  return {FrameKind::kPython, std::move(name), std::move(file), line};
}

Stack InStep(int32_t line, const Stack& rest) {
  Stack stack = {Python("main", "train.py", 212), Python("train_step", "train.py", line)};
  stack.insert(stack.end(), rest.begin(), rest.end());
  return stack;
}

Stack InLoader(const Frame& leaf) {
  return InStep(141, {Python("__next__", "torch/utils/data/dataloader.py", 733),
                      Python("__getitem__", "dataset.py", 58), leaf});
}

Stack InForward(const Frame& layer) {
  return InStep(144, {Python("forward", "model.py", 96), layer});
}
Stack InAttention() { return InForward(Python("attention", "model.py", 41)); }
Stack InMlp() { return InForward(Python("feed_forward", "model.py", 67)); }
Stack InBackward() { return InStep(146, {Python("backward", "torch/_tensor.py", 647)}); }
Stack InOptimiser() { return InStep(148, {Python("step", "torch/optim/adam.py", 246)}); }
Stack InWait() { return InStep(150, {Python("synchronize", "torch/cuda/__init__.py", 1040)}); }

void AddStack(Profile& profile, const Stack& frames, StackTime time) {
  for (const Frame& frame : frames) {
    const auto found = std::ranges::find(profile.frames, frame);
    time.frames.push_back(found - profile.frames.begin());
    if (found == profile.frames.end()) profile.frames.push_back(frame);
  }
  if (time.count > 0) profile.stacks.push_back(std::move(time));
}

// The share of the last `length_ns` that a straggler cost the job.
double LostShare(const Moment& moment, int64_t length_ns) {
  if (!HasFault(moment, FaultKind::kLateCpu) && !HasFault(moment, FaultKind::kSlowGpu)) return 0;
  return (1 - 1 / moment.spec.fault.factor) * std::min(moment.faulty_ns, length_ns) / length_ns;
}

}  // namespace

Gpu GpuOf(const std::string& host, int index) {
  const Noise noise = Noise(index).For(host);
  const std::string digits = fmt::format("{:016x}{:016x}", noise.bits(), noise.For(0).bits());
  return {.index = index,
          .uuid = fmt::format("GPU-{}-{}-{}-{}-{}", digits.substr(0, 8), digits.substr(8, 4),
                              digits.substr(12, 4), digits.substr(16, 4), digits.substr(20)),
          .pci_address = fmt::format("0000:{:02x}:00.0", 0x18 + 0x1c * index)};
}

NodeSample ReadingsAt(const Moment& moment, int first_rank, const std::string& host) {
  NodeSample readings{.host_ns = moment.unix_ns, .sees_xids = true};
  SampleBuilder sample(readings);
  const uint32_t device = sample.IndexOf({.kind = DeviceKind::kHost});
  sample.Add(device, Metric::kCpuCount, kCpusPerRank * kGpusPerHost);
  sample.Add(device, Metric::kNumaNodeCount, 2);
  sample.Add(device, Metric::kCpuTimeNs, moment.age_ns * 2 * kGpusPerHost);
  sample.Add(device, Metric::kCpuPressureNs, moment.age_ns / 500);
  for (int index = 0; index < kGpusPerHost; ++index) {
    AddGpu(sample, moment, first_rank + index, GpuOf(host, index));
    AddRank(sample, moment, first_rank + index);
  }
  AddPort(sample, moment, first_rank);
  return readings;
}

Profile CpuProfileBefore(const Moment& moment, int rank, int64_t length_ns) {
  Profile profile{ProfileKind::kCpu, moment.unix_ns - length_ns, moment.unix_ns};
  const double lost = LostShare(moment, length_ns);
  const Noise noise = Noise(moment.spec.seed).For(rank).For(moment.age_ns);
  const auto add = [&](const Stack& stack, double share) {
    const double samples = share * static_cast<double>(length_ns) / kStackSampleNs;
    const auto count =
        static_cast<int64_t>(samples + noise.For(profile.stacks.size()).Between(0, 1));
    AddStack(
        profile, stack,
        {.ns = count * kStackSampleNs, .count = static_cast<uint64_t>(count), .main_thread = true});
  };
  add(InLoader(Python("read_shard", "dataset.py", 23)), 0.02 * (1 - lost));
  add(InAttention(), 0.09 * (1 - lost));
  add(InMlp(), 0.06 * (1 - lost));
  add(InBackward(), 0.25 * (1 - lost));
  add(InOptimiser(), 0.04 * (1 - lost));
  const bool is_late = HasFault(moment, FaultKind::kLateCpu) && rank == moment.spec.fault.rank;
  add(InWait(), 0.54 * (1 - lost) + (is_late ? 0 : lost));
  if (is_late) add(InLoader(Python("resample_audio", "dataset.py", 37)), lost);
  return profile;
}

Profile CudaProfileBefore(const Moment& moment, int rank, int64_t length_ns) {
  constexpr double kKernelNs = 2 * kMillisecondNs;
  Profile profile{ProfileKind::kCuda, moment.unix_ns - length_ns, moment.unix_ns};
  const double lost = LostShare(moment, length_ns);
  const bool is_slow = HasFault(moment, FaultKind::kSlowGpu) && rank == moment.spec.fault.rank;
  const auto add = [&](Stack stack, const char* kernel, double share, double waiting = 0) {
    stack.push_back({FrameKind::kCudaCall, "cudaLaunchKernel"});
    stack.push_back({FrameKind::kKernel, kernel});
    const double ns = share * (1 - lost) * static_cast<double>(length_ns);
    AddStack(profile, stack,
             {.ns = static_cast<int64_t>(ns / (is_slow ? 1 - lost : 1) +
                                         waiting * static_cast<double>(length_ns)),
              .count = static_cast<uint64_t>(ns / kKernelNs)});
  };
  add(InAttention(), "flash_fwd_kernel", 0.13);
  add(InMlp(), "gemm_bf16_128x256", 0.18);
  add(InBackward(), "flash_bwd_kernel", 0.27);
  add(InBackward(), "gemm_bf16_256x128", 0.35);
  add(InOptimiser(), "multi_tensor_apply_kernel", 0.03);
  add(InAttention(), "ncclDevKernel_AllGather_RING_LL", 0.02,
      rank == moment.spec.fault.rank ? 0 : lost);
  return profile;
}

Profile HangStacksAt(const Moment& moment, int rank) {
  Profile profile{ProfileKind::kHang, moment.unix_ns, moment.unix_ns};
  const bool is_origin = rank == moment.spec.fault.rank;
  AddStack(profile,
           is_origin
               ? InStep(145, {Python("log_metrics", "metrics.py", 74),
                              Python("put", "queue.py", 140), Python("wait", "threading.py", 355)})
               : InWait(),
           {.ns = kStackSampleNs, .count = 1, .off_cpu = is_origin, .main_thread = true});
  return profile;
}

std::vector<NetworkSends> NetworkSendsOf(const JobSpec& spec, int rank,
                                         std::span<const Communicator> communicators,
                                         std::span<const Operation> operations, bool is_faulty) {
  std::map<std::pair<uint32_t, int32_t>, uint64_t> bytes;
  for (const Operation& operation : operations) {
    const Communicator& communicator = communicators[operation.communicator];
    if (operation.function == Function::kRecv) continue;
    const int32_t peer = operation.function == Function::kSend
                             ? operation.peer
                             : (communicator.rank + 1) % communicator.size;
    bytes[{communicator.index, peer}] += static_cast<uint64_t>(
        operation.bytes * BusBandwidthFactor(operation.function, communicator.size));
  }
  std::vector<NetworkSends> sends;
  for (const auto& [path, sum] : bytes) {
    const auto [index, peer] = path;
    for (int axis = 0; axis < kAxisCount; ++axis) {
      const Members members = Topology(spec).Along(static_cast<Axis>(axis), rank);
      if (CommunicatorId(spec, static_cast<Axis>(axis), members) != communicators[index].id ||
          HostOf(members[peer]) == HostOf(rank) || sum < kNetworkStepBytes) {
        continue;
      }
      const int slow_host = HostOf(spec.fault.rank);
      const bool is_slow =
          is_faulty && (HostOf(rank) == slow_host || HostOf(members[peer]) == slow_host);
      const double wait_ns = sum / kInterHostGbs * (is_slow ? spec.fault.factor : 1);
      sends.push_back({index, peer, sum / kNetworkStepBytes, sum, static_cast<int64_t>(wait_ns)});
    }
  }
  return sends;
}

}  // namespace laggard::sim
