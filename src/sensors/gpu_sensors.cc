#include "sensors/gpu_sensors.h"

#include <deque>
#include <map>

#include "sensors/nvml_gpu.h"
#include "sensors/sample_parts.h"

namespace laggard::sensors {
namespace {

constexpr int64_t kRetryPeriodNs = 60 * kSecondNs;
constexpr int kMostEventsInRound = 256;
constexpr const char* kTimedOut = "NVML timed out";

struct Xids {
  std::map<std::pair<nvmlDevice_t, int64_t>, uint64_t> counts;
  bool is_whole = false;
};

Xids TakeXids(const Nvml& nvml) {
  Xids xids;
  for (int i = 0; i < kMostEventsInRound; ++i) {
    nvmlEventData_t event{};
    nvmlReturn_t result = nvml.EventSetWait_v2(nvml.events, &event, 0U);
    if (IsLacking(result)) result = nvml.EventSetWait(nvml.events, &event, 0U);
    xids.is_whole = result == NVML_SUCCESS || result == NVML_ERROR_TIMEOUT;
    if (result != NVML_SUCCESS) break;
    if (event.eventType == nvmlEventTypeXidCriticalError) {
      ++xids.counts[{event.device, static_cast<int64_t>(event.eventData)}];
    }
  }
  return xids;
}

using PeerCounts = std::map<nvmlDevice_t, int64_t>;

PeerCounts CountNvlinkPeers(const Nvml& nvml, const std::vector<nvmlDevice_t>& gpus) {
  PeerCounts counts;
  for (size_t a = 0; a < gpus.size(); ++a) {
    for (size_t b = 0; b < a; ++b) {
      nvmlGpuP2PStatus_t status{};
      if (nvml.DeviceGetP2PStatus(gpus[a], gpus[b], NVML_P2P_CAPS_INDEX_NVLINK, &status) !=
          NVML_SUCCESS) {
        return {};
      }
      for (const size_t end : {a, b}) counts[gpus[end]] += status == NVML_P2P_STATUS_OK ? 1 : 0;
    }
  }
  return counts;
}

void MarkUnreadable(uint32_t device, const std::string& reason, NodeSample& sample) {
  for (const CheckName check : {CheckName::kClocks, CheckName::kLinks, CheckName::kGpuHealth}) {
    SampleBuilder(sample).AddUnreadable(device, check, reason);
  }
}

struct PolledGpu {
  std::shared_ptr<NvmlGpu> reader;  // only its poller's thread uses it
  Poller<GpuAnswer> poller;
  Device device;
  nvmlDevice_t handle = nullptr;
  std::vector<GpuProcess> processes;
  uint32_t index_in_sample = 0;
  bool is_well = false;
  bool is_lost = false;
  bool sees_xids = false;
};

}  // namespace

struct GpuSensors::State {
  bool Start(const Round& round, Deadline deadline, NodeSample& sample);
  void Finish(PolledGpu& gpu, const Round& round, Deadline deadline, NodeSample& sample);
  void AddXids(const Round& round, Deadline deadline, NodeSample& sample);
  void AddNvlinkPeers(const Round& round, Deadline deadline, NodeSample& sample);

  SensorOptions options;
  std::shared_ptr<const Nvml> nvml;
  Poller<std::shared_ptr<const Nvml>> starter;
  Cadence retry{kRetryPeriodNs};
  std::deque<PolledGpu> gpus;
  Poller<Xids> xids;
  Poller<PeerCounts> peer_counter;
  PeerCounts peers;
  bool peers_were_asked = false;
  bool has_new_processes = false;
};

// True once NVML can be used.
bool GpuSensors::State::Start(const Round& round, Deadline deadline, NodeSample& sample) {
  if (!gpus.empty()) return true;
  if (!starter.is_behind() && retry.IsDue(round)) {
    starter.Start(round.now_ns, [library = options.nvml_library] { return StartNvml(library); });
  }
  for (auto& started : starter.Finish(round.now_ns, deadline).answers) nvml = std::move(started);
  if (!nvml || !nvml->failure.empty()) {
    MarkUnreadable(kHostDevice, nvml ? nvml->failure : kTimedOut, sample);
    return false;
  }
  for (unsigned index = 0; index < nvml->gpu_count; ++index) {
    PolledGpu& gpu = gpus.emplace_back();
    gpu.reader = std::make_shared<NvmlGpu>(nvml, index, options.root);
    gpu.device = {.kind = DeviceKind::kGpu, .gpu = {.index = index}};
  }
  return true;
}

void GpuSensors::State::Finish(PolledGpu& gpu, const Round& round, Deadline deadline,
                               NodeSample& sample) {
  auto [answers, query_ns] = gpu.poller.Finish(round.now_ns, deadline);
  SampleBuilder out(sample);
  gpu.is_well = false;
  for (GpuAnswer& answer : answers) {
    if (answer.processes) gpu.processes = std::move(*answer.processes);
    has_new_processes |= answer.processes.has_value();
  }
  if (answers.empty()) {
    gpu.index_in_sample = out.IndexOf(gpu.device);
    MarkUnreadable(gpu.index_in_sample, kTimedOut, sample);
  } else {
    GpuAnswer& answer = answers.back();
    gpu.device = answer.sample.devices[0];
    gpu.handle = answer.handle;
    gpu.sees_xids = answer.sees_xids;
    gpu.is_well = gpu.handle != nullptr && !answer.is_lost && !gpu.poller.is_behind();
    gpu.index_in_sample = AppendPart(std::move(answer.sample), sample);
    if (answer.is_lost && !gpu.is_lost) {
      sample.events.push_back({.device = gpu.index_in_sample,
                               .kind = NodeEventKind::kGpuLost,
                               .fatal = true,
                               .text = "NVML: the GPU has fallen off the bus"});
    }
    gpu.is_lost = answer.is_lost;
    if (gpu.is_lost)
      MarkUnreadable(gpu.index_in_sample, nvml->Describe(NVML_ERROR_GPU_IS_LOST, ""), sample);
  }
  out.Add(gpu.index_in_sample, Metric::kQueryNs, query_ns);
}

void GpuSensors::State::AddXids(const Round& round, Deadline deadline, NodeSample& sample) {
  for (const Xids& answer : xids.Finish(round.now_ns, deadline).answers) {
    sample.sees_xids = answer.is_whole && std::ranges::all_of(gpus, &PolledGpu::sees_xids);
    for (const auto& [xid, count] : answer.counts) {
      const auto gpu = std::ranges::find(gpus, xid.first, &PolledGpu::handle);
      sample.events.push_back({.device = gpu != gpus.end() ? gpu->index_in_sample : kHostDevice,
                               .kind = NodeEventKind::kXid,
                               .code = xid.second,
                               .time_ns = round.now_ns,
                               .count = count});
    }
  }
}

// This asks about two GPUs at once, so it has its own thread, and waits until all are well.
void GpuSensors::State::AddNvlinkPeers(const Round& round, Deadline deadline, NodeSample& sample) {
  if (!peers_were_asked && std::ranges::all_of(gpus, &PolledGpu::is_well)) {
    std::vector<nvmlDevice_t> handles(gpus.size());
    std::ranges::transform(gpus, handles.begin(), &PolledGpu::handle);
    peer_counter.Start(round.now_ns,
                       [nvml = nvml, handles] { return CountNvlinkPeers(*nvml, handles); });
    peers_were_asked = true;
  }
  for (PeerCounts& counts : peer_counter.Finish(round.now_ns, deadline).answers) {
    peers = std::move(counts);
  }
  for (const PolledGpu& gpu : gpus) {
    if (const auto count = peers.find(gpu.handle); count != peers.end()) {
      SampleBuilder(sample).Add(gpu.index_in_sample, Metric::kNvlinkPeers, count->second);
    }
  }
}

GpuSensors::GpuSensors(const SensorOptions& options) : state_(std::make_unique<State>()) {
  state_->options = options;
}

// A GPU cannot be reset while a process has NVML open.
GpuSensors::~GpuSensors() {
  const auto is_idle = [](const PolledGpu& gpu) { return gpu.poller.is_idle(); };
  if (state_->gpus.empty() || !std::ranges::all_of(state_->gpus, is_idle) ||
      !state_->xids.is_idle() || !state_->peer_counter.is_idle()) {
    return;
  }
  state_->starter.Start(0, [nvml = state_->nvml] {
    if (nvml->events != nullptr) nvml->EventSetFree(nvml->events);
    nvml->Shutdown();
    return nvml;
  });
  state_->starter.Finish(0, std::chrono::steady_clock::now() +
                                std::chrono::nanoseconds(state_->options.nvml_deadline_ns));
}

void GpuSensors::Read(const Round& round, Deadline deadline, bool lists_processes,
                      NodeSample& sample) {
  State& state = *state_;
  state.has_new_processes = false;
  if (!state.Start(round, deadline, sample)) return;
  SampleBuilder(sample).Add(kHostDevice, Property::kDriverVersion, state.nvml->driver_version);
  for (PolledGpu& gpu : state.gpus) {
    // An answer that came late gives way to this one, which must therefore hold all that it held.
    const Round own{round.now_ns, round.thorough || gpu.poller.is_behind()};
    gpu.poller.Start(round.now_ns, [reader = gpu.reader, own, lists_processes] {
      return reader->Read(own, lists_processes);
    });
  }
  if (state.nvml->events != nullptr) {
    state.xids.Start(round.now_ns, [nvml = state.nvml] { return TakeXids(*nvml); });
  }
  for (PolledGpu& gpu : state.gpus) state.Finish(gpu, round, deadline, sample);
  state.AddXids(round, deadline, sample);
  state.AddNvlinkPeers(round, deadline, sample);
}

int GpuSensors::count() const { return static_cast<int>(state_->gpus.size()); }

std::vector<GpuProcess> GpuSensors::processes() const {
  std::vector<GpuProcess> all;
  for (const PolledGpu& gpu : state_->gpus) {
    all.insert(all.end(), gpu.processes.begin(), gpu.processes.end());
  }
  return all;
}

bool GpuSensors::has_new_processes() const { return state_->has_new_processes; }

}  // namespace laggard::sensors
