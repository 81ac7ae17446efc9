#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "model/operation.h"
#include "model/process.h"

namespace laggard {

// One moment on the host's clock and on a device's.
struct ClockPair {
  uint32_t device = 0;  // Communicator::device
  int64_t host_ns = 0;
  int64_t device_ns = 0;

  bool operator==(const ClockPair&) const = default;
};

// Calls of one function that NCCL accepted and never showed as an operation.
struct UnseenCalls {
  Function function = Function::kUnknown;
  uint64_t count = 0;

  bool operator==(const UnseenCalls&) const = default;
};

// A process's state at one moment. Counters are totals since it began.
struct SignOfLife {
  int64_t host_ns = 0;  // 0 for a dump that does not say when it was taken
  std::optional<int64_t> cpu_time_ns;
  std::optional<uint64_t> io_bytes;
  uint64_t operations_issued = 0;
  uint64_t operations_lost = 0;  // issued, and dropped before they reached the reader
  std::vector<UnseenCalls> unseen;
  // Issued and not finished, oldest first (Timing::kEnqueued or kStarted). Those that finish come
  // again in Block::operations.
  std::vector<Operation> unfinished;
  bool exited = false;  // the process ended, or freed its last communicator, in good order

  bool operator==(const SignOfLife&) const = default;
};

// A communicator was destroyed or aborted.
struct CommunicatorEnd {
  uint32_t communicator = 0;
  int64_t host_ns = 0;

  bool operator==(const CommunicatorEnd&) const = default;
};

// What a process sent to one peer over the network, as NCCL's proxy saw it. Steps overlap, so each
// wait is the time in which at least one step waited.
struct NetworkSends {
  uint32_t communicator = 0;
  int32_t peer = 0;  // a rank of the communicator
  uint64_t steps = 0;
  uint64_t bytes = 0;
  int64_t send_wait_ns = 0;  // from handing a step to the network until it was sent
  int64_t peer_wait_ns = 0;  // before that, for the receiver to have room

  bool operator==(const NetworkSends&) const = default;
};

// The next piece of one process's history. Every input is read as a series of these.
struct Block {
  std::vector<Communicator> communicators;  // new ones; each comes before its first use
  // The latest fit of each device's clock. A device that never has one runs on the host's clock.
  std::vector<ClockPair> clocks;
  // Finished operations, in order of issue. One that took long may come in a later block than
  // operations issued after it.
  std::vector<Operation> operations;
  // Every operation with a lower `issue_order` has now been given, or never will be. Empty means
  // that all operations come in order of issue.
  std::optional<uint64_t> complete_up_to;
  std::vector<CommunicatorEnd> ended;
  std::optional<SignOfLife> life;
  std::vector<NetworkSends> network_sends;  // since the last block that had any
  // What the input cannot show, or damage that was skipped, in words for the report. The same
  // text from several processes is shown once.
  std::vector<std::string> notes;

  bool operator==(const Block&) const = default;
};

// The history of one process. A job has thousands of these, so one holds little memory and no
// open file between calls. Different sources may be read from different threads at once.
class BlockSource {
 public:
  virtual ~BlockSource() = default;

  virtual const Process& process() const = 0;

  // Replaces `block` with the next one, of at most about `operations_wanted` operations where the
  // format allows, or returns false when there is no more for now. Damage gives a note and never
  // an exception.
  virtual bool Next(Block& block, size_t operations_wanted) = 0;
};

}  // namespace laggard
