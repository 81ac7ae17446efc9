#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "analysis/role_timeline.h"

namespace laggard {

// The columns that a role runs in one kernel, and what holds that kernel back. Each link is the
// index of an earlier launch, or kNone.
struct Launch {
  uint32_t first_column = 0;
  uint32_t end_column = 0;
  uint32_t slot = 0;
  uint32_t serial = kNone;   // the last one on its communicator, which NCCL finishes first
  uint32_t behind = kNone;   // one on another communicator at whose end it starts
  uint32_t awaited = kNone;  // the one that the work leading up to it needs finished
  float shortest_s = 0;      // its duration on the member that was quickest
  // It is always queued, so it is issued with no work of its own before it.
  bool rides_along = false;
  // On some member it is often queued, so its work runs beside the launch before it.
  bool sometimes_queued = false;
};

enum class Start : uint8_t {
  kUntimed,  // no record, or no trusted stamps
  kUnsure,   // timed, but what came before it is not known
  kFree,     // it started as soon as the rank's work for it was done
  kQueued,   // it started as another ended, which hides when the rank was ready
};

// One rank's run of one launch. Times are on the rank's own clock, from its first event.
struct LaunchRun {
  double start_s = 0;
  double end_s = 0;
  float enqueue_lead_s = -1;  // from its enqueue to its start; negative when unknown
  Start start = Start::kUntimed;
  bool follows_gap = false;

  bool timed() const { return start != Start::kUntimed; }
  // How much longer than need be it kept the rank waiting.
  double HeldUpS(const Launch& launch) const {
    return timed() ? end_s - start_s - launch.shortest_s : 0;
  }
};

struct Launches {
  std::vector<Launch> launches;
  std::vector<uint32_t> first_of_step;       // by step, and one past the last
  std::vector<std::vector<LaunchRun>> runs;  // by member and launch

  size_t size() const { return launches.size(); }
  // Work that follows overlapped work often begins beside the launch that it later waits for. Ranks
  // that wait there show only its last part, so the role's usual may be too short.
  bool MayBeSplit(size_t i) const {
    return i > 1 && launches[i].awaited == i - 1 && launches[i - 1].awaited != i - 2;
  }
};

// Fills in everything but Launch::awaited.
Launches FindLaunches(const RoleTimeline& timeline, const Window& window);

}  // namespace laggard
