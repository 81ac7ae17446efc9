#pragma once

#include <cstdint>
#include <vector>

#include "model/operation.h"

namespace laggard::plugin {

struct ChannelStamps {
  int64_t start_ns = 0;  // 0 if NCCL gave none that could be a time
  int64_t end_ns = 0;
  uint8_t channel = 0;
  bool ended = false;
  bool overwritten = false;  // they are a later operation's
};

// Something happened that makes the GPU count work that NCCL's host code does not.
enum class Hazard : uint8_t {
  kNone,
  kPossible,    // on some channels, from this operation on
  kThisPlan,    // inside this operation's kernel
  kLikely,      // on any number of channels, just before this operation
  kNotCounted,  // on all channels of this operation
};

// An operation between its issue and the verdict on its stamps. Host times are monotonic.
struct OperationState {
  Operation operation;
  uint64_t id = 0;
  uint64_t serial = 0;  // counts the communicator's operations
  uint64_t plan = 0;    // counts the communicator's kernels

  int64_t earliest_host_ns = 0;  // the kernel was launched after this
  int64_t clock_offset_ns = 0;   // host minus GPU when it last gave a stamp
  int64_t first_stamp_host_ns = 0;
  int64_t last_event_host_ns = 0;

  uint64_t started_channels = 0;  // a bit set
  uint8_t expected_channels = 0;  // 0 when unknown
  uint8_t ended_channels = 0;
  bool expects_stamps = true;
  bool may_be_overwritten = false;  // so much was queued behind it that NCCL's ring could wrap
  Hazard hazard = Hazard::kNone;
  uint32_t broadcasts_before = 0;  // calls on its communicator since the previous operation
  uint32_t unmatched_calls = 0;    // earlier calls that have not become an operation
  bool released = false;
};

struct PendingOperation : OperationState {
  std::vector<ChannelStamps> stamps;

  bool has_open_channel() const { return ended_channels < stamps.size(); }
  bool all_channels_ended() const {
    return expected_channels != 0 && ended_channels >= expected_channels && !has_open_channel();
  }
};

}  // namespace laggard::plugin
