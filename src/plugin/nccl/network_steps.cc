#include "plugin/nccl/network_steps.h"

#include <algorithm>
#include <bit>

#include "plugin/nccl/events.h"
#include "plugin/nccl/handles.h"

namespace laggard::plugin {
namespace {

constexpr size_t kSlotsProbed = 32;
constexpr uint64_t kSpreadingFactor = 0x9e3779b97f4a7c15;

// A step's handle, from the low bits up: room for its phase, its slot, its path, a serial number.
enum Phase : uint64_t { kWaitsForGpu, kWaitsForPeer, kWaitsForNetwork, kPhaseMask };
constexpr int kStepSlotShift = 2;
constexpr int kStepPathShift = 16;
constexpr int kStepSerialShift = 28;
// An operation's handle holds its path, and above that its communicator.
constexpr int kOperationCommunicatorShift = 12;

uint64_t PathKey(uint32_t communicator, int32_t peer) {
  return uint64_t{communicator} << 32 | (static_cast<uint32_t>(peer) + 1);
}
uint32_t CommunicatorOfPath(uint64_t key) { return key >> 32; }
int32_t PeerOfPath(uint64_t key) { return static_cast<int32_t>(static_cast<uint32_t>(key) - 1); }

template <typename Number>
Number Load(const std::atomic<Number>& number) {
  return number.load(std::memory_order_relaxed);
}

// With one writer, no locked instruction is needed.
template <typename Number>
Number Increase(std::atomic<Number>& total, Number amount) {
  const Number sum = Load(total) + amount;
  total.store(sum, std::memory_order_relaxed);
  return sum;
}

}  // namespace

void NetworkSteps::WaitTimer::Change(int waiting_steps, int64_t now_ns) {
  if (Load(waiting_) > 0) Increase(total_ns_, std::max<int64_t>(now_ns - Load(changed_ns_), 0));
  changed_ns_.store(now_ns, std::memory_order_relaxed);
  Increase(waiting_, waiting_steps);
}

void NetworkSteps::WaitTimer::Reset() {
  total_ns_ = 0;
  waiting_ = 0;
}

void NetworkSteps::Open(void* context, int rank_count) {
  Member& member = members_[IdOf(context) % kMemberCount];
  member.rank_count = rank_count;
  member.context = context;
  IndexByFingerprint(context);
}

void NetworkSteps::Close(void* context) {
  members_[IdOf(context) % kMemberCount].context = nullptr;
  IndexByFingerprint(context);
  const auto ends = [&](const Path& path) {
    return Load(path.key) != 0 && CommunicatorOfPath(Load(path.key)) == CommunicatorOf(context);
  };
  // After an abort, steps never stop.
  for (Step& step : steps_) {
    const uint64_t state = Load(step.state);
    if (state != 0 && ends(paths_[(state >> kStepPathShift) % kPathCount])) step.state = 0;
  }
  for (Path& path : paths_) {
    if (!ends(path)) continue;
    path.steps = path.bytes = 0;
    path.send_wait.Reset();
    path.peer_wait.Reset();
    path.taken = {};
    path.key = 0;
  }
}

void NetworkSteps::IndexByFingerprint(void* context) {
  const auto alike = [&](const Member& member) {
    void* open = Load(member.context);
    return open != nullptr && FingerprintOf(open) == FingerprintOf(context);
  };
  fingerprinted_[FingerprintOf(context)] =
      std::ranges::count_if(members_, alike) == 1 ? std::ranges::find_if(members_, alike) : nullptr;
}

// Under PXN this process sends for another rank of its host, through its own GPU's adapter, so the
// steps count as its own. They come with that rank's context, and a pid that may equal ours.
const NetworkSteps::Member* NetworkSteps::FindMember(void* context) const {
  if (TagOf(context) != Tag::kContext) return nullptr;
  const Member& own = members_[IdOf(context) % kMemberCount];
  return own.context == context ? &own : fingerprinted_[FingerprintOf(context)].load();
}

void* NetworkSteps::StartOperation(void* context, const abi::ProxyOp& operation) {
  const Member* member = operation.is_send != 0 ? FindMember(context) : nullptr;
  void* own_context = member != nullptr ? member->context.load() : nullptr;
  if (own_context == nullptr || operation.peer < 0 || operation.peer >= Load(member->rank_count)) {
    return nullptr;
  }
  const uint64_t communicator = CommunicatorOf(own_context);
  const uint64_t key = PathKey(communicator, operation.peer);
  const uint64_t first = key * kSpreadingFactor >> 32;
  for (const uint64_t wanted : {key, uint64_t{0}}) {
    for (uint64_t probe = 0; probe < kSlotsProbed; ++probe) {
      const uint64_t index = (first + probe) % kPathCount;
      uint64_t found = Load(paths_[index].key);
      if (found == wanted &&
          (found == key || paths_[index].key.compare_exchange_strong(found, key)))
        return MakeHandle(Tag::kSendOperation, communicator << kOperationCommunicatorShift | index);
    }
  }
  ran_out_of_paths_.store(true, std::memory_order_relaxed);
  return nullptr;
}

void* NetworkSteps::StartStep(void* operation) {
  if (TagOf(operation) != Tag::kSendOperation) return nullptr;
  const uint64_t index = IdOf(operation) % kPathCount;
  Path& path = paths_[index];
  const uint64_t key = Load(path.key);
  if (key == 0 || CommunicatorOfPath(key) != IdOf(operation) >> kOperationCommunicatorShift) {
    return nullptr;
  }
  const uint64_t serial = Increase(path.started_steps, uint64_t{1});
  const uint64_t first = (index * kSpreadingFactor >> 32) + serial;
  for (uint64_t probe = 0; probe < kSlotsProbed; ++probe) {
    const uint64_t slot = (first + probe) % kStepCount;
    void* handle = MakeHandle(
        Tag::kSendStep,
        (serial << kStepSerialShift | index << kStepPathShift | slot << kStepSlotShift) & kIdMask);
    uint64_t free = 0;
    if (steps_[slot].state.compare_exchange_strong(free, std::bit_cast<uint64_t>(handle))) {
      return handle;
    }
  }
  return nullptr;
}

void NetworkSteps::RecordState(void* step, int state, const abi::StateArgs* args) {
  const bool sent = state == abi::kProxyStepSendWait && args != nullptr;
  if (!sent && state != abi::kProxyStepSendPeerWait) return;
  const auto handle = std::bit_cast<uint64_t>(step);
  Step& slot = steps_[(handle >> kStepSlotShift) % kStepCount];
  const uint64_t phase = Load(slot.state) ^ handle;
  const Phase next = sent ? kWaitsForNetwork : kWaitsForPeer;
  // The wait for the peer is announced again at each try.
  if (phase >= next) return;
  slot.state.store(handle | next, std::memory_order_relaxed);
  Path& path = paths_[(handle >> kStepPathShift) % kPathCount];
  const int64_t now_ns = ReadClockNs();
  if (phase == kWaitsForPeer) path.peer_wait.Change(-1, now_ns);
  (sent ? path.send_wait : path.peer_wait).Change(1, now_ns);
  if (sent) slot.bytes.store(args->transferred_bytes, std::memory_order_relaxed);
}

void NetworkSteps::StopStep(void* step) {
  const auto handle = std::bit_cast<uint64_t>(step);
  Step& slot = steps_[(handle >> kStepSlotShift) % kStepCount];
  const uint64_t phase = Load(slot.state) ^ handle;
  if (phase >= kPhaseMask) return;
  Path& path = paths_[(handle >> kStepPathShift) % kPathCount];
  if (phase == kWaitsForPeer) path.peer_wait.Change(-1, ReadClockNs());
  if (phase == kWaitsForNetwork) {
    path.send_wait.Change(-1, ReadClockNs());
    Increase(path.bytes, Load(slot.bytes));
    Increase(path.steps, uint64_t{1});
  }
  slot.state.store(0, std::memory_order_release);
}

std::vector<NetworkSends> NetworkSteps::Take() {
  std::vector<NetworkSends> sends;
  for (Path& path : paths_) {
    const uint64_t key = Load(path.key);
    if (key == 0 || Load(path.steps) == path.taken.steps) continue;
    const NetworkSends total{.steps = Load(path.steps),
                             .bytes = Load(path.bytes),
                             .send_wait_ns = path.send_wait.total_ns(),
                             .peer_wait_ns = path.peer_wait.total_ns()};
    sends.push_back({CommunicatorOfPath(key), PeerOfPath(key), total.steps - path.taken.steps,
                     total.bytes - path.taken.bytes, total.send_wait_ns - path.taken.send_wait_ns,
                     total.peer_wait_ns - path.taken.peer_wait_ns});
    path.taken = total;
  }
  std::ranges::sort(sends, {},
                    [](const NetworkSends& s) { return PathKey(s.communicator, s.peer); });
  return sends;
}

}  // namespace laggard::plugin
