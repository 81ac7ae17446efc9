#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <vector>

#include "model/block.h"
#include "plugin/abi/profiler.h"

namespace laggard::plugin {

// Totals the steps that NCCL's proxy sends over the network, for each communicator and peer. Steps
// overlap, so a wait is the time in which at least one step waited.
//
// The callbacks take no lock, allocate nothing and make no system call. Those of one communicator
// come from its one proxy thread; if they did not, only the totals would suffer. The other
// functions are for one thread at a time.
class NetworkSteps {
 public:
  void Open(void* context, int rank_count);
  // Call `Take` first: what is left of the communicator's totals is lost.
  void Close(void* context);

  void* StartOperation(void* context, const abi::ProxyOp& operation);
  void* StartStep(void* operation);
  void RecordState(void* step, int state, const abi::StateArgs* args);
  void StopStep(void* step);

  // What was sent since the last call.
  std::vector<NetworkSends> Take();
  bool ran_out_of_paths() const { return ran_out_of_paths_.load(std::memory_order_relaxed); }

 private:
  class WaitTimer {
   public:
    void Change(int waiting_steps, int64_t now_ns);
    void Reset();
    int64_t total_ns() const { return total_ns_.load(std::memory_order_relaxed); }

   private:
    std::atomic<int64_t> total_ns_ = 0;
    std::atomic<int64_t> changed_ns_ = 0;
    std::atomic<int32_t> waiting_ = 0;
  };

  struct Path {
    std::atomic<uint64_t> key = 0;  // communicator and peer; 0 when free
    std::atomic<uint64_t> started_steps = 0;
    std::atomic<uint64_t> steps = 0;
    std::atomic<uint64_t> bytes = 0;
    WaitTimer send_wait;
    WaitTimer peer_wait;
    NetworkSends taken;  // the totals at the last `Take`
  };

  struct Member {
    std::atomic<void*> context = nullptr;
    std::atomic<int32_t> rank_count = 0;
  };

  struct Step {
    // Its handle, with the phase in the low bits; 0 when free.
    std::atomic<uint64_t> state = 0;
    std::atomic<uint64_t> bytes = 0;
  };

  static constexpr size_t kPathCount = 4096;
  static constexpr size_t kStepCount = 16384;
  static constexpr size_t kMemberCount = 4096;

  const Member* FindMember(void* context) const;
  void IndexByFingerprint(void* context);

  std::array<Member, kMemberCount> members_;                        // by the context's slot
  std::array<std::atomic<Member*>, kMemberCount> fingerprinted_{};  // null unless there is just one
  std::array<Path, kPathCount> paths_;
  std::array<Step, kStepCount> steps_;
  std::atomic<bool> ran_out_of_paths_ = false;
};

}  // namespace laggard::plugin
