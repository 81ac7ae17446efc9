#include "analysis/what_if_graph.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <tuple>

#include "analysis/what_if.h"

namespace laggard {
namespace {

using enum WorkType;
using testing::Contains;
using testing::HasSubstr;
using testing::IsSupersetOf;
using testing::Not;
using testing::UnorderedElementsAre;

// One step of one data-parallel rank. Items are named like "forward-send 1/0": sequence/stage.
class OneStep {
 public:
  OneStep& Add(int32_t stage, WorkType type, float start_s, float duration_s, int32_t chunk = 0) {
    const auto sequence = std::ranges::count_if(
        items_, [&](const auto& item) { return item.first == stage && item.second.type == type; });
    items_.emplace_back(stage, WorkItem{start_s, duration_s, static_cast<int32_t>(sequence), chunk,
                                        chunk * 2 + stage, type});
    return *this;
  }

  WorkTrace Trace() {
    std::ranges::stable_sort(
        items_, {}, [](const auto& item) { return std::tuple(item.first, item.second.type); });
    WorkTrace trace{.stage_count = items_.back().first + 1,
                    .sequence_parallel_size = sequence_parallel_size,
                    .step_count = 1};
    for (const auto& [stage, item] : items_) {
      trace.stage_of_slot.push_back(stage);
      trace.items.push_back(item);
    }
    return trace;
  }

  std::vector<std::string> Edges() {
    std::vector<std::string> edges;
    for (const auto [before, after] : FindStepDependencies(Trace()).edges) {
      edges.push_back(Label(before) + " > " + Label(after));
    }
    return edges;
  }

  std::vector<std::string> Pairs() {
    std::vector<std::string> pairs;
    for (const auto& group : FindStepDependencies(Trace()).groups) {
      if (group.size() == 2) pairs.push_back(Label(group[0]) + " + " + Label(group[1]));
    }
    return pairs;
  }

  int32_t sequence_parallel_size = 1;

 private:
  std::string Label(uint32_t slot) const {
    const auto& [stage, item] = items_[slot];
    return fmt::format("{} {}/{}", Name(item.type), item.sequence, stage);
  }

  std::vector<std::pair<int32_t, WorkItem>> items_;
};

OneStep TwoChunksWithReductions() {
  OneStep step;
  step.Add(0, kParamsAllGather, 0, 1, 0).Add(0, kParamsAllGather, 1, 1, 1);
  step.Add(0, kForward, 1, 1, 0).Add(0, kForward, 2, 1, 1);
  step.Add(0, kBackward, 3, 1, 1).Add(0, kBackward, 4, 1, 0);
  step.Add(0, kGradsReduceScatter, 4, 1, 1).Add(0, kGradsReduceScatter, 5, 1, 0);
  step.Add(0, kGarbageCollection, 5, 1).Add(0, kLayerNormAllReduce, 6, 1);
  step.Add(0, kEmbeddingAllReduce, 7, 1).Add(0, kClipGradients, 9, 1).Add(0, kOptimizer, 10, 1);
  return step;
}

TEST(WhatIfGraph, LeavesReductionsOutWithoutDataParallelism) {
  OneStep step = TwoChunksWithReductions();
  EXPECT_THAT(step.Edges(),
              Contains("embedding-grads-all-reduce 0/0 > optimizer-clip-main-grad 0/0"));
  EXPECT_THAT(step.Edges(), Not(Contains(HasSubstr("reduce-scatter"))));
  step.sequence_parallel_size = 2;
  EXPECT_THAT(step.Edges(),
              IsSupersetOf({"params-all-gather 1/0 > forward-compute 1/0",
                            "embedding-grads-all-reduce 0/0 > grads-reduce-scatter 0/0",
                            "grads-reduce-scatter 1/0 > optimizer-clip-main-grad 0/0"}));
}

TEST(WhatIfGraph, OverlapsReductionsWithTheBackwardPassWhenThereIsASeparateAllReduce) {
  OneStep step = TwoChunksWithReductions();
  step.sequence_parallel_size = 2;
  step.Add(0, kSeparateGradsAllReduce, 8, 1);
  EXPECT_THAT(step.Edges(),
              IsSupersetOf({"backward-compute 0/0 > grads-reduce-scatter 0/0",
                            "backward-compute 1/0 > grads-reduce-scatter 1/0",
                            "grads-reduce-scatter 1/0 > layernorm-grads-all-reduce 0/0",
                            "gc 0/0 > layernorm-grads-all-reduce 0/0",
                            "embedding-grads-all-reduce 0/0 > separate-grads-all-reduce 0/0",
                            "separate-grads-all-reduce 0/0 > optimizer-clip-main-grad 0/0"}));
  const WorkTrace trace = step.Trace();
  const WhatIfReplay replay(trace);
  EXPECT_DOUBLE_EQ(replay.TotalSeconds(replay.measured_work()), 11);
}

// Two chunks on each of two stages, so the model goes round the stages twice.
TEST(WhatIfGraph, PairsOnlyTransfersThatMovedData) {
  OneStep step;
  step.Add(0, kForward, 0, 1, 0).Add(0, kForwardSend, 1, 0).Add(0, kForwardRecv, 1, 1);
  step.Add(0, kForward, 2, 1, 1).Add(0, kForwardSend, 3, 0);
  step.Add(0, kForwardRecv, 3, 0);  // after the last compute began
  step.Add(1, kForwardSend, 0, 0);  // before the first compute ended
  step.Add(1, kForwardRecv, 0, 1).Add(1, kForward, 1, 1, 0).Add(1, kForwardSend, 2, 0);
  step.Add(1, kForwardRecv, 2, 1).Add(1, kForward, 3, 1, 1);
  step.Add(1, kForwardSend, 4, 0);  // from the model's last chunk
  step.Add(0, kOptimizer, 4, 1).Add(1, kOptimizer, 4, 1);
  EXPECT_THAT(step.Pairs(), UnorderedElementsAre("forward-send 0/0 + forward-recv 0/1",
                                                 "forward-send 1/0 + forward-recv 1/1",
                                                 "forward-send 1/1 + forward-recv 0/0"));
  EXPECT_THAT(step.Edges(), IsSupersetOf({"forward-compute 0/0 > forward-recv 0/0",
                                          "forward-recv 0/0 > forward-compute 1/0",
                                          "forward-recv 0/0 > forward-recv 1/0",
                                          "forward-send 0/1 > forward-send 1/1",
                                          "forward-compute 1/1 > forward-send 2/1"}));
  EXPECT_EQ(FindStepDependencies(step.Trace()).inconsistency, "");
}

TEST(WhatIfGraph, SaysWhenASendHasNoReceive) {
  OneStep step;
  step.Add(0, kForward, 0, 1)
      .Add(0, kForwardSend, 1, 0)
      .Add(0, kOptimizer, 2, 1)
      .Add(1, kOptimizer, 2, 1);
  EXPECT_THAT(FindStepDependencies(step.Trace()).inconsistency,
              HasSubstr("stage 1 has 0 to receive"));
}

}  // namespace
}  // namespace laggard
