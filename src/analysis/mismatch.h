#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "analysis/matching.h"

namespace laggard {

// A collective that finished although its ranks disagreed on its size or type.
struct Mismatch {
  struct Call {
    uint64_t bytes = 0;
    DataType data_type = DataType::kUnknown;
    std::vector<uint32_t> ranks;
  };
  uint32_t lane = 0;
  uint64_t sequence = 0;
  int64_t time_ns = 0;      // on the job's clock
  std::vector<Call> calls;  // the most common first
  uint64_t count = 0;       // of such collectives; the rest describes the first
};

// Counts the window's mismatches into `mismatch`.
void FindMismatches(const JobLayout& layout, const Window& window, const Matching& matching,
                    std::optional<Mismatch>& mismatch);

}  // namespace laggard
