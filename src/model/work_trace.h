#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace laggard {

enum class WorkType : uint8_t {
  kForward,
  kBackward,
  kGarbageCollection,
  kOptimizer,
  kForwardSend,
  kForwardRecv,
  kBackwardSend,
  kBackwardRecv,
  kParamsAllGather,
  kGradsReduceScatter,
  kSeparateGradsAllReduce,
  kLayerNormAllReduce,
  kEmbeddingAllReduce,
  kClipGradients,
};

// As the traces spell them, in the enum's order.
inline constexpr auto kWorkTypeNames = std::to_array<std::string_view>(
    {"forward-compute", "backward-compute", "gc", "optimizer", "forward-send", "forward-recv",
     "backward-send", "backward-recv", "params-all-gather", "grads-reduce-scatter",
     "separate-grads-all-reduce", "layernorm-grads-all-reduce", "embedding-grads-all-reduce",
     "optimizer-clip-main-grad"});

constexpr std::string_view Name(WorkType type) { return kWorkTypeNames[static_cast<size_t>(type)]; }

constexpr bool IsCompute(WorkType type) { return type <= WorkType::kOptimizer; }

// One piece of compute or communication of one worker in one step.
struct WorkItem {
  float start_s = 0;     // from the start of its step, on a clock common to all workers
  float duration_s = 0;  // includes waiting for peers
  int32_t sequence = 0;  // among the worker's items of its type in the step
  int32_t chunk = -1;    // of the model, within the stage; -1 where none applies
  int32_t global_chunk = -1;
  WorkType type = WorkType::kForward;

  bool operator==(const WorkItem&) const = default;
};

// A job as its framework traced it, with one worker for each data-parallel rank and pipeline stage.
// Every step of every data-parallel rank holds the same items.
struct WorkTrace {
  std::string name;
  int32_t data_parallel_size = 1;
  int32_t stage_count = 1;
  int32_t sequence_parallel_size = 1;
  int32_t world_size = 1;
  size_t step_count = 0;
  std::vector<int32_t> ranks;  // the global rank of worker (data-parallel rank * stages + stage)
  // An item's slot is its place among those of one step and data-parallel rank, which are sorted
  // by stage, type and sequence.
  std::vector<int32_t> stage_of_slot;
  std::vector<WorkItem> items;  // by step, data-parallel rank and slot

  bool operator==(const WorkTrace&) const = default;
};

}  // namespace laggard
