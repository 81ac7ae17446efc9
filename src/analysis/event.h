#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "base/time.h"
#include "model/operation.h"

namespace laggard {

inline constexpr uint32_t kNone = std::numeric_limits<uint32_t>::max();

// An operation as the engine holds it: millions are in memory at once.
struct Event {
  // On the rank's device clock, shifted once to lie near its host's. Without stamps, both hold the
  // best guess at when it ran.
  int64_t start_ns = 0;
  int64_t end_ns = 0;
  int64_t enqueue_ns = 0;  // host clock; 0 when unknown
  uint64_t sequence = 0;
  uint64_t bytes = 0;
  int32_t host_ahead_us = 0;        // how far the two clocks have drifted apart since the shift
  uint32_t lane : 22 = 0;           // RankHistory::lanes
  bool joins_previous : 1 = false;  // launched in one kernel with the event before it
  bool follows_gap : 1 = false;
  bool in_graph : 1 = false;
  DataType data_type : 4 = DataType::kUnknown;
  Timing timing : 3 = Timing::kUntimed;

  bool trusted() const { return timing == Timing::kTrusted; }
  bool has_duration() const { return trusted() || timing == Timing::kDurationOnly; }
  int64_t duration_ns() const { return end_ns - start_ns; }
  int64_t OnHostClock(int64_t device_ns) const {
    return device_ns + host_ahead_us * kMicrosecondNs;
  }
};
static_assert(sizeof(Event) == 48);

// A stretch of a job that holds each collective whole: the events of each rank, in order of issue.
using Window = std::vector<std::span<Event>>;

// One past the last event of the launch that begins at `first`.
inline size_t LaunchEnd(std::span<const Event> events, size_t first) {
  size_t end = first + 1;
  while (end < events.size() && events[end].joins_previous) ++end;
  return end;
}

}  // namespace laggard
