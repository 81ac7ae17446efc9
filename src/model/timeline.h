#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "model/finding.h"
#include "model/operation.h"

namespace laggard {

// An operation after matching, with its times moved to one clock for the whole job.
struct AlignedOperation {
  uint64_t communicator = 0;  // Communicator::id
  uint64_t sequence = 0;
  uint64_t bytes = 0;
  std::optional<int64_t> enqueue_ns;  // Unix time
  std::optional<int64_t> start_ns;
  std::optional<int64_t> end_ns;
  std::optional<int64_t> wait_ns;  // the part of its duration spent waiting for other ranks
  int32_t peer = -1;
  Function function = Function::kUnknown;
  DataType data_type = DataType::kUnknown;
  Timing timing = Timing::kUntimed;
};

// Receives a job's operations, a stretch of one rank at a time, always from one thread.
class TimelineSink {
 public:
  virtual ~TimelineSink() = default;
  virtual void Add(const std::string& job_id, const RankIdentity& rank,
                   std::span<const AlignedOperation> operations) = 0;
};

}  // namespace laggard
