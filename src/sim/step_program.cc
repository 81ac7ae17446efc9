#include "sim/step_program.h"

#include <algorithm>
#include <utility>

#include "base/time.h"

namespace laggard::sim {
namespace {

using Kind = Instruction::Kind;
using Work = Instruction::Work;

constexpr double kForward = 1;  // work, in forward passes of one layer
constexpr double kBackward = 2;
constexpr double kOptimizerPerLayer = 0.1;
constexpr double kExpertShare = 0.4;  // of a layer's work
constexpr uint64_t kSmallMessageBytes = 16 << 10;

class ProgramBuilder {
 public:
  ProgramBuilder(const JobSpec& spec, int stage, bool evaluation)
      : spec_(spec), topology_(spec), stage_(stage), trains_(!evaluation) {}

  std::vector<Instruction> Build() && {
    if (HasPipeline(spec_.layout)) {
      trains_ ? OneForwardOneBackward() : ForwardPipeline();
    } else {
      for (int batch = 0; batch < spec_.micro_batches; ++batch) {
        Forward(batch);
        if (trains_) Backward(batch);
      }
    }
    if (trains_) Update();
    if (spec_.world_all_reduce || !trains_) {
      Collective(Axis::kWorld, Function::kAllReduce, kSmallMessageBytes, DataType::kFloat32);
      Wait(Axis::kWorld);
    }
    program_.push_back({.kind = Kind::kHostSync});
    return std::move(program_);
  }

 private:
  bool shards() const { return spec_.layout == Layout::kFsdp || spec_.layout == Layout::kHsdp; }
  bool splits_tensors() const {
    return spec_.layout == Layout::kTensor || spec_.layout == Layout::kThreeD;
  }
  Axis shard_axis() const { return spec_.layout == Layout::kFsdp ? Axis::kWorld : Axis::kGroup; }
  bool IsAlone(Axis axis) const { return topology_.Along(axis, 0).count == 1; }

  void Compute(double passes, Work work = Work::kBatch) {
    program_.push_back({.work = work,
                        .work_ns = passes * spec_.layer_ms * kMillisecondNs,
                        .micro_batch = micro_batch_,
                        .layer = layer_});
  }

  void Collective(Axis axis, Function function, uint64_t bytes, DataType type = DataType::kBfloat16,
                  std::optional<Axis> after = {}) {
    if (IsAlone(axis)) return;
    program_.push_back({.kind = Kind::kCollective,
                        .axis = axis,
                        .after = after,
                        .function = function,
                        .data_type = type,
                        .bytes = bytes});
  }

  void Wait(Axis axis) { program_.push_back({.kind = Kind::kStreamWait, .axis = axis}); }

  void Exchange(int toward, bool sends, bool receives) {
    if (stage_ + toward < 0 || stage_ + toward >= topology_.stages) return;
    program_.push_back({.kind = Kind::kExchange,
                        .axis = Axis::kPipeline,
                        .bytes = spec_.activation_bytes,
                        .toward = toward,
                        .sends = sends,
                        .receives = receives});
    Wait(Axis::kPipeline);
  }
  void Send(int toward) { Exchange(toward, true, false); }
  void Receive(int toward) { Exchange(toward, false, true); }

  void AllToAll(int toward) {
    program_.push_back({.kind = Kind::kAllToAll,
                        .micro_batch = micro_batch_,
                        .layer = layer_,
                        .axis = Axis::kGroup,
                        .bytes = spec_.activation_bytes / topology_.group_size,
                        .toward = toward});
    Wait(Axis::kGroup);
  }

  void GatherLayer() { Collective(shard_axis(), Function::kAllGather, spec_.layer_bytes); }

  void Layer(double passes) {
    if (spec_.layout == Layout::kExpert) {
      Compute(passes * (1 - kExpertShare));
      // The CPU needs the router's counts before it can size the Sends.
      if (passes == kForward) program_.push_back({.kind = Kind::kHostSync});
      AllToAll(+1);
      Compute(passes * kExpertShare, Work::kExpert);
      AllToAll(-1);
      return;
    }
    Compute(passes);
    if (splits_tensors()) {
      Collective(Axis::kGroup, Function::kAllReduce, spec_.activation_bytes);
      Wait(Axis::kGroup);
    }
  }

  void Forward(int micro_batch) {
    micro_batch_ = micro_batch;
    if (spec_.broadcasts && (splits_tensors() || spec_.layout == Layout::kDdp)) {
      const Axis axis = splits_tensors() ? Axis::kGroup : Axis::kWorld;
      Collective(axis, Function::kBroadcast, kSmallMessageBytes, DataType::kInt64);
      Wait(axis);
    }
    if (shards()) GatherLayer();
    for (layer_ = 0; layer_ < spec_.layers; ++layer_) {
      if (shards()) {
        Wait(shard_axis());
        if (layer_ + 1 < spec_.layers) GatherLayer();
      }
      Layer(kForward);
    }
  }

  void Backward(int micro_batch) {
    micro_batch_ = micro_batch;
    if (shards()) {
      GatherLayer();
      Wait(shard_axis());
    }
    for (layer_ = spec_.layers - 1; layer_ >= 0; --layer_) {
      if (shards() && layer_ > 0) GatherLayer();
      Layer(kBackward);
      ReduceLayer(micro_batch + 1 == spec_.micro_batches);
    }
  }

  // Starts the reduction of one layer's gradients, which runs beside the next layer's work.
  void ReduceLayer(bool last_micro_batch) {
    const uint64_t bytes = 2 * spec_.layer_bytes;
    if (shards()) {
      // The next layer needs its parameters, and not this ReduceScatter.
      if (layer_ > 0) Wait(shard_axis());
      Collective(shard_axis(), Function::kReduceScatter, bytes, DataType::kFloat32);
      if (spec_.layout == Layout::kHsdp && last_micro_batch) {
        Collective(Axis::kReplicas, Function::kAllReduce, bytes / topology_.group_size,
                   DataType::kFloat32, Axis::kGroup);
      }
    } else if (last_micro_batch && !HasPipeline(spec_.layout)) {
      const Axis axis = splits_tensors() ? Axis::kReplicas : Axis::kWorld;
      Collective(axis, Function::kAllReduce, bytes, DataType::kFloat32);
    }
  }

  void Update() {
    if (HasPipeline(spec_.layout) || spec_.layout == Layout::kExpert) {
      Collective(Axis::kReplicas, Function::kAllReduce, spec_.layers * spec_.layer_bytes);
    }
    for (const Axis axis : {Axis::kWorld, Axis::kGroup, Axis::kReplicas}) Wait(axis);
    Compute(kOptimizerPerLayer * spec_.layers, Work::kOptimizer);
  }

  void ForwardPipeline() {
    for (int batch = 0; batch < spec_.micro_batches; ++batch) ForwardAlone(batch);
  }

  void ForwardAlone(int micro_batch) {
    Receive(-1);
    Forward(micro_batch);
    Send(+1);
  }

  void OneForwardOneBackward() {
    const int warm_up = std::min(topology_.stages - stage_ - 1, spec_.micro_batches);
    const int steady = spec_.micro_batches - warm_up;
    for (int batch = 0; batch < warm_up; ++batch) ForwardAlone(batch);
    if (steady > 0) Receive(-1);
    for (int batch = 0; batch < steady; ++batch) {
      Forward(warm_up + batch);
      Exchange(+1, true, true);
      Backward(batch);
      Exchange(-1, true, batch + 1 < steady);
    }
    for (int batch = steady; batch < spec_.micro_batches; ++batch) {
      Receive(+1);
      Backward(batch);
      Send(-1);
    }
  }

  const JobSpec& spec_;
  const Topology topology_;
  const int stage_;
  const bool trains_;
  int micro_batch_ = 0;
  int layer_ = 0;
  std::vector<Instruction> program_;
};

}  // namespace

std::vector<Instruction> StepProgram(const JobSpec& spec, int stage, bool evaluation) {
  return ProgramBuilder(spec, stage, evaluation).Build();
}

}  // namespace laggard::sim
