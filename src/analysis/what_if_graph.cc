#include "analysis/what_if_graph.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <tuple>

namespace laggard {
namespace {

using enum WorkType;
using Slots = std::vector<uint32_t>;

// A send or receive that lies further than this outside its computes moved no data.
constexpr double kEmptyTransferSlackSeconds = 50e-6;

struct Direction {
  WorkType compute;
  WorkType send;
  WorkType recv;
  int32_t toward;  // the next stage, or chunk, is this much higher
};
constexpr std::array kDirections = {Direction{kForward, kForwardSend, kForwardRecv, 1},
                                    Direction{kBackward, kBackwardSend, kBackwardRecv, -1}};

// Finds the rules on data-parallel rank 0 of the first step, and applies them to all ranks.
class DependencyFinder {
 public:
  explicit DependencyFinder(const WorkTrace& trace)
      : trace_(trace),
        slot_count_(trace.stage_of_slot.size()),
        last_stage_(trace.stage_count - 1),
        slots_(trace.stage_count),
        paired_(trace.stage_count) {
    for (uint32_t slot = 0; slot < slot_count_; ++slot) {
      const WorkItem& item = Item(slot);
      slots_[trace.stage_of_slot[slot]][item.type].push_back(slot);
      chunks_per_stage_ = std::max<int64_t>(chunks_per_stage_, item.chunk + 1);
      reduction_overlaps_ |= item.type == kSeparateGradsAllReduce;
    }
  }

  StepDependencies Find() && {
    for (int32_t stage = 0; stage <= last_stage_; ++stage) {
      const Slots computes = InOrder(stage, {kForward, kBackward});
      Chain(computes);
      for (const Direction& direction : kDirections) AddPipeline(stage, direction);
      AddWarmUp(stage, computes);
      if (IsDataParallel()) AddDataParallel(stage);
      AddTail(stage, computes);
    }
    for (const Direction& direction : kDirections) PairTransfers(direction);
    GroupCollectives();
    return std::move(result_);
  }

 private:
  const WorkItem& Item(uint32_t slot) const { return trace_.items[slot]; }
  double End(uint32_t slot) const { return double{Item(slot).start_s} + Item(slot).duration_s; }
  bool IsDataParallel() const {
    return trace_.data_parallel_size > 1 || trace_.sequence_parallel_size > 1;
  }

  Slots InOrder(int32_t stage, std::initializer_list<WorkType> types) {
    Slots slots;
    for (const WorkType type : types)
      std::ranges::copy(slots_[stage][type], std::back_inserter(slots));
    std::ranges::sort(slots, {}, [&](uint32_t slot) {
      return std::tuple(Item(slot).start_s, Item(slot).sequence, Name(Item(slot).type));
    });
    return slots;
  }

  void Link(uint32_t before, uint32_t after) {
    for (int32_t replica = 0; replica < trace_.data_parallel_size; ++replica) {
      result_.edges.push_back({replica * slot_count_ + before, replica * slot_count_ + after});
    }
  }

  void Chain(const Slots& slots) {
    for (size_t i = 1; i < slots.size(); ++i) Link(slots[i - 1], slots[i]);
  }

  // In each model chunk, the last item of one type precedes the first of another.
  void LinkByChunk(int32_t stage, WorkType last_of, WorkType first_of) {
    std::map<int32_t, uint32_t> last_in_chunk;
    for (const uint32_t slot : slots_[stage][last_of]) last_in_chunk[Item(slot).chunk] = slot;
    for (const uint32_t slot : slots_[stage][first_of]) {
      if (const auto last = last_in_chunk.extract(Item(slot).chunk)) Link(last.mapped(), slot);
    }
  }

  void AddPipeline(int32_t stage, const Direction& direction) {
    const Slots computes = InOrder(stage, {direction.compute});
    Slots sends = InOrder(stage, {direction.send});
    Slots recvs = InOrder(stage, {direction.recv});
    Chain(sends);
    Chain(recvs);
    if (computes.empty()) return;
    std::erase_if(sends, [&](uint32_t slot) {
      return End(slot) < End(computes.front()) - kEmptyTransferSlackSeconds;
    });
    std::erase_if(recvs, [&](uint32_t slot) {
      return Item(slot).start_s > Item(computes.back()).start_s + kEmptyTransferSlackSeconds;
    });
    const auto keep_for_pairing = [&](uint32_t transfer, uint32_t compute, int32_t toward) {
      const int64_t peer_chunk = Item(compute).global_chunk + toward;
      if (peer_chunk >= 0 && peer_chunk < chunks_per_stage_ * trace_.stage_count) {
        paired_[stage][Item(transfer).type].push_back(transfer);
      }
    };
    if (std::max(sends.size(), recvs.size()) > computes.size()) {
      result_.inconsistency = fmt::format("stage {} has more transfers than {} operations", stage,
                                          Name(direction.compute));
      return;
    }
    for (size_t i = 0; i < sends.size(); ++i) {
      Link(computes[i], sends[i]);
      keep_for_pairing(sends[i], computes[i], direction.toward);
    }
    size_t fed = recvs.size() + 1 == computes.size() ? 1 : 0;
    for (const uint32_t recv : recvs) {
      if (fed > 0) Link(computes[fed - 1], recv);
      Link(recv, computes[fed]);
      keep_for_pairing(recv, computes[fed++], -direction.toward);
    }
  }

  // The first backward transfers are issued only as the warm-up's forward passes end.
  void AddWarmUp(int32_t stage, const Slots& computes) {
    const auto first_backward =
        std::ranges::find(computes, kBackward, [&](uint32_t slot) { return Item(slot).type; });
    if (first_backward == computes.end() || first_backward - computes.begin() < 2) return;
    for (const WorkType type : {kBackwardRecv, kBackwardSend}) {
      if (const Slots& slots = slots_[stage][type]; !slots.empty())
        Link(first_backward[-2], slots[0]);
    }
  }

  void AddDataParallel(int32_t stage) {
    Chain(InOrder(stage, {kParamsAllGather, kGradsReduceScatter}));
    LinkByChunk(stage, kParamsAllGather, kForward);
  }

  void AddTail(int32_t stage, const Slots& computes) {
    Slots tail;
    const auto add = [&](WorkType type) {
      std::ranges::copy(slots_[stage][type], std::back_inserter(tail));
    };
    if (!computes.empty()) {
      tail.push_back(std::ranges::max(computes, {}, [&](uint32_t slot) { return End(slot); }));
    }
    add(kGarbageCollection);
    const size_t after_collection = tail.size();
    add(kLayerNormAllReduce);
    if (stage == 0 || stage == last_stage_) add(kEmbeddingAllReduce);
    if (IsDataParallel() && !reduction_overlaps_) add(kGradsReduceScatter);
    add(kSeparateGradsAllReduce);
    add(kClipGradients);
    add(kOptimizer);
    Chain(tail);
    const Slots& reductions = slots_[stage][kGradsReduceScatter];
    if (slots_[stage][kOptimizer].empty()) {
      result_.inconsistency =
          fmt::format("stage {} has no optimizer operation to end a step", stage);
    } else if (reduction_overlaps_ && !reductions.empty()) {
      LinkByChunk(stage, kBackward, kGradsReduceScatter);
      Link(reductions.back(), tail[after_collection]);
    }
  }

  void GroupWithinReplicas(uint32_t one, uint32_t other) {
    for (int32_t replica = 0; replica < trace_.data_parallel_size; ++replica) {
      result_.groups.push_back({replica * slot_count_ + one, replica * slot_count_ + other});
    }
  }

  void GroupAcrossReplicas(const Slots& slots) {
    auto& group = result_.groups.emplace_back();
    for (int32_t replica = 0; replica < trace_.data_parallel_size; ++replica) {
      for (const uint32_t slot : slots) group.push_back(replica * slot_count_ + slot);
    }
  }

  void PairTransfers(const Direction& direction) {
    for (int32_t stage = 0; stage <= last_stage_; ++stage) {
      const int32_t peer = (stage + direction.toward + trace_.stage_count) % trace_.stage_count;
      const Slots& sends = paired_[stage][direction.send];
      const Slots& recvs = paired_[peer][direction.recv];
      if (sends.size() != recvs.size()) {
        result_.inconsistency =
            fmt::format("stage {} has {} {} operations, but stage {} has {} to receive them", stage,
                        sends.size(), Name(direction.send), peer, recvs.size());
        return;
      }
      for (size_t i = 0; i < sends.size(); ++i) GroupWithinReplicas(sends[i], recvs[i]);
    }
  }

  void GroupCollectives() {
    std::map<int32_t, Slots> clips_by_sequence;
    for (uint32_t slot = 0; slot < slot_count_; ++slot) {
      const WorkType type = Item(slot).type;
      if (type == kParamsAllGather || type == kGradsReduceScatter ||
          type == kSeparateGradsAllReduce) {
        GroupAcrossReplicas({slot});
      }
      if (type == kClipGradients) clips_by_sequence[Item(slot).sequence].push_back(slot);
    }
    for (const auto& [sequence, clips] : clips_by_sequence) GroupAcrossReplicas(clips);
    const Slots& first = slots_[0][kEmbeddingAllReduce];
    const Slots& last = slots_[last_stage_][kEmbeddingAllReduce];
    for (size_t i = 0; last_stage_ > 0 && i < std::min(first.size(), last.size()); ++i) {
      GroupWithinReplicas(first[i], last[i]);
    }
  }

  const WorkTrace& trace_;
  uint32_t slot_count_;
  int32_t last_stage_;
  int64_t chunks_per_stage_ = 1;
  bool reduction_overlaps_ = false;                // with the backward pass
  std::vector<std::map<WorkType, Slots>> slots_;   // by stage and type, in order of sequence
  std::vector<std::map<WorkType, Slots>> paired_;  // the sends and receives that have a peer
  StepDependencies result_;
};

}  // namespace

StepDependencies FindStepDependencies(const WorkTrace& trace) {
  return DependencyFinder(trace).Find();
}

}  // namespace laggard
