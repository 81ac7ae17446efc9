#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "model/profile.h"

namespace laggard {

// One rank's events in a PyTorch profiler trace.
struct TraceSelection {
  std::string path;
  bool shares_file = false;  // then only the events of `merged_rank` are its own
  std::optional<int32_t> merged_rank;
};

// Which stack each moment of a trace belongs to.
struct TracedStacks {
  static constexpr uint32_t kRoot = 0;  // has no frame
  static constexpr uint32_t kMainThreadFrame = 0;

  struct Node {
    uint32_t parent = kRoot;
    uint32_t frame = 0;
  };
  struct Span {
    int64_t start_ns = 0;  // Unix time
    int64_t end_ns = 0;
    uint32_t node = kRoot;
  };

  std::vector<Frame> frames;
  std::vector<Node> nodes;
  std::vector<Span> cpu;  // by start; self time, so those of one thread do not overlap
  std::vector<Span> gpu;  // by start; one for each kernel, copy and fill
  std::vector<std::string> notes;
};

// Throws InputError.
TracedStacks ReadTracedStacks(const TraceSelection& selection);

}  // namespace laggard
