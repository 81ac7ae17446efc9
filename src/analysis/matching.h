#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "analysis/event.h"
#include "analysis/job_layout.h"

namespace laggard {

inline constexpr int64_t kNoTime = std::numeric_limits<int64_t>::min();
// A Send this small fits the connection's buffer and does not wait for its receiver.
inline constexpr uint64_t kLargestBufferedSendBytes = 512 << 10;

// One collective, or one Send with its Recv, across the ranks that recorded it.
struct Group {
  int64_t shortest_ns = std::numeric_limits<int64_t>::max();
  // The time without waiting. It is `shortest_ns` unless even that holds a wait for a third rank.
  int64_t transfer_ns = 0;
  int64_t total_ns = 0;      // of all its durations
  int64_t normal_ns = 0;     // what the transfer would take outside a slow episode; 0 if in none
  int64_t end_ns = kNoTime;  // on the job's clock, set by ClockAlignment
  uint64_t bytes = 0;
  uint32_t lane = 0;
  uint32_t present = 0;
  uint32_t timed = 0;  // of those present, the ones with a duration
  uint32_t shortest_rank = kNone;
  DataType data_type = DataType::kUnknown;
  bool complete = false;       // every rank that takes part is timed
  bool mismatched = false;     // ranks disagree on its size or type
  bool shares_stamps = false;  // launched with other collectives, or with other peers' Send/Recv
};

// A launch of Sends to every other rank, which is how NCCL runs an all-to-all.
struct AllToAll {
  uint32_t communicator = 0;
  uint32_t group = 0;  // one of its pairs, for the time
  uint32_t ranks = 0;  // those that recorded it
  int64_t shortest_ns = std::numeric_limits<int64_t>::max();
  uint64_t bytes_sent = 0;  // by all of them
};

struct Matching {
  std::vector<Group> groups;                    // lane by lane, in sequence; some may be empty
  std::vector<uint32_t> first_group;            // by job lane, and one past the last
  std::vector<std::vector<uint32_t>> group_of;  // by rank and event; kNone without a sequence
  std::vector<AllToAll> all_to_alls;            // communicator by communicator, in sequence

  const Group* GroupOf(uint32_t rank, size_t event) const {
    const uint32_t group = group_of[rank][event];
    return group == kNone ? nullptr : &groups[group];
  }
  // When an event ended on the job's clock, or failing that on its host's.
  int64_t EndNs(const Window& window, uint32_t rank, size_t index) const {
    const Group* group = GroupOf(rank, index);
    const Event& event = window[rank][index];
    return group != nullptr && group->end_ns != kNoTime ? group->end_ns
                                                        : event.OnHostClock(event.end_ns);
  }
};

Matching Match(const JobLayout& layout, const Window& window);

}  // namespace laggard
