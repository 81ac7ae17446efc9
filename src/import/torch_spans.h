#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "model/profile.h"

namespace laggard {

// An event of a PyTorch profiler trace that bears on its stacks.
struct TorchSpan {
  // Of spans on a thread that begin and end together, the earlier kind holds the later.
  enum class Kind : uint8_t {
    kPython,
    kAnnotation,
    kOperator,
    kCudaCall,
    kKernel,
    kCopy,
    kThreadName,
    kDamaged
  };

  Kind kind = Kind::kPython;
  std::string name;
  int64_t start_ns = 0;  // from the trace's base time
  int64_t end_ns = 0;
  std::string process;
  std::string thread;
  std::optional<int32_t> merged_rank;
  int64_t correlation = -1;  // joins a CUDA call to its work on the GPU
  int64_t external_id = -1;  // joins both to an operator
};

// Empty for other events.
std::optional<TorchSpan> ParseTorchSpan(std::string_view text);

// True if `text` is surely the event of another rank than this, which is told without parsing it.
bool IsOfAnotherRank(std::string_view text, int32_t merged_rank);

// Without what differs between ranks and steps: addresses, and the number of a step.
Frame FrameOf(TorchSpan::Kind kind, std::string_view name);

}  // namespace laggard
