#pragma once

#include <cstdint>
#include <vector>

#include "analysis/event.h"
#include "analysis/job_layout.h"
#include "analysis/lane_kinds.h"

namespace laggard {

// One operation of a role's program. Each rank of the role runs it on a communicator of its own.
struct Column {
  uint64_t lane_kind = 0;          // the same for the lanes that play one part on different ranks
  uint64_t communicator_kind = 0;  // likewise for communicators
  uint64_t sequence = 0;
  uint64_t bytes = 0;
  int32_t communicator_size = 0;
  Function function = Function::kUnknown;
  bool joins_previous = false;
};

// What most of a role's operations show.
enum class Evidence : uint8_t { kTimeline, kDurations, kEnqueues, kNothing };

// Ranks that issue the same operations in the same order, such as one stage of a pipeline. Only
// within a role is it fair to compare work.
struct Role {
  std::vector<uint32_t> ranks;  // its members
  std::vector<Column> columns;
  std::vector<uint32_t> events;  // by member, then column: the event in the window, or kNone
  Evidence evidence = Evidence::kNothing;
  bool pipelined = false;   // it keeps sending or receiving
  bool stamps_lag = false;  // Process::stamps_lag

  uint32_t EventAt(size_t member, size_t column) const {
    return events[member * columns.size() + column];
  }
};

// Sorts the ranks that have events into roles. A lost record leaves an empty cell, not a new role.
std::vector<Role> FindRoles(const JobLayout& layout, const Window& window, const LaneKinds& kinds);

// At most `most` members, spread over the role without following its regular structure.
std::vector<uint32_t> SampleMembers(const Role& role, size_t most);

}  // namespace laggard
