#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace laggard::sim {

enum class Layout : uint8_t {
  kDdp,       // gradient buckets are reduced while the backward pass runs
  kFsdp,      // each layer's parameters are gathered one layer ahead
  kHsdp,      // FSDP within groups of `group_size`, AllReduce across them
  kTensor,    // tensor groups of `group_size` x data
  kPipeline,  // 1F1B over `stages` x data
  kThreeD,    // tensor x pipeline x data
  kExpert,    // all-to-all within groups of `group_size`, as grouped Send and Recv
};
inline constexpr int kLayoutCount = 7;

enum class FaultKind : uint8_t {
  kNone,
  // Work takes `factor` times as long.
  kSlowGpu,
  kTwoSlowGpus,
  kSlowHost,       // every GPU on the host of `rank`
  kHeavyStage,     // every rank in the pipeline stage of `rank`
  kUnevenBatches,  // each micro-batch's work is spread about 1, over a width of `factor` - 1
  // A CPU stops for `factor` - 1 times a step's work.
  kLateCpu,            // in every step's data loading
  kPauses,             // in about two steps of five
  kGarbageCollection,  // every rank in turn
  // Transfers take `factor` times as long.
  kBandwidthDrop,
  kSlowNetworkLink,  // those that enter or leave the host of `rank`
  kSlowNvlink,       // those that stay inside it
  // The job stops at one of the collectives of `rank`.
  kHangAbsent,
  kHangDead,
  kHangBusy,
  kHangMismatch,
  kHangStalled,
};

struct Fault {
  FaultKind kind = FaultKind::kNone;
  int rank = 0;
  double factor = 1.5;
  double from = 0;  // shares of the job's steps
  double until = 1;
  int second_rank = 1;  // of kTwoSlowGpus
};

enum class Stamps : uint8_t {
  kGpuClock,
  kLagging,        // placed on the host's clock by a callback that lags
  kDurationsOnly,  // the same, and not offered as a timeline
  kNone,           // no kernel events
};

// How well the job is recorded. The default is our plugin with no trouble.
struct Capture {
  Stamps stamps = Stamps::kGpuClock;
  double lost_share = 0;
  bool losses_flagged = true;  // in runs, counted and marked; otherwise singly and with no trace
  int missing_ranks = 0;       // never one that is at fault
  bool global_ranks = true;
};

inline constexpr int kGpusPerHost = 8;

// Ranks are numbered as Megatron numbers them: by group, then by replica, then by stage.
struct JobSpec {
  Layout layout = Layout::kDdp;
  int ranks = 8;
  int group_size = 2;  // where the layout has groups
  int stages = 2;      // where it has a pipeline
  int steps = 40;
  Fault fault;
  Capture capture;
  uint64_t seed = 1;

  int layers = 4;         // in each stage
  int micro_batches = 1;  // without a pipeline, these accumulate gradients
  double layer_ms = 8;    // forward, for one micro-batch; backward takes twice that
  uint64_t layer_bytes = 64 << 20;
  uint64_t activation_bytes = 32 << 20;
  double launch_share = 0.1;     // the CPU's time to launch work, over the GPU's time to do it
  int evaluate_every = 0;        // every nth step is forward only; 0 for never
  bool world_all_reduce = true;  // of the loss, at the end of each step
  bool broadcasts = false;       // of buffers (DDP) or of the batch (tensor groups)
  bool all_to_all_shares_stamps =
      true;                // otherwise each round has a channel, and an end, to itself
  bool checkpoint = true;  // one pause, longer on rank 0
};

constexpr bool HasGroups(Layout layout) {
  return layout == Layout::kHsdp || layout == Layout::kTensor || layout == Layout::kThreeD ||
         layout == Layout::kExpert;
}
constexpr bool HasPipeline(Layout layout) {
  return layout == Layout::kPipeline || layout == Layout::kThreeD;
}
constexpr bool IsHang(FaultKind kind) { return kind >= FaultKind::kHangAbsent; }

// Throws std::invalid_argument if the numbers do not make a job.
void Validate(const JobSpec& spec);

std::string_view Name(Layout layout);
std::string_view Name(FaultKind kind);
std::string Describe(const JobSpec& spec);  // one line

}  // namespace laggard::sim
