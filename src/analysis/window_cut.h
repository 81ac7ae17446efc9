#pragma once

#include <cstdint>
#include <optional>

#include "analysis/clock_alignment.h"
#include "analysis/event.h"
#include "analysis/job_layout.h"

namespace laggard {

// Cuts the ranks' waiting events into windows. A cut depends only on each rank's first
// `lookahead()` events, so it is the same however the input was split into blocks.
class WindowCutter {
 public:
  // `events_per_rank` is 0 to choose by the number of processes.
  WindowCutter(size_t events_per_rank, size_t process_count);

  size_t lookahead() const { return events_per_rank_ + events_per_rank_ / 4; }

  Window Lookahead(const JobLayout& layout) const;

  // When the next window should end, on the job's clock. Empty if it can take all that is left.
  std::optional<int64_t> NextEnd(const JobLayout& layout, const ClockAlignment& clocks) const;

  // Moves to the front of each rank's events those whose collective has ended, on any rank, by
  // `end_ns`, and returns them.
  Window Cut(const JobLayout& layout, const ClockAlignment& clocks, int64_t end_ns) const;

  // Removes a window's events from their ranks.
  static void Discard(const JobLayout& layout, const Window& window);

  void Keep(auto& archive) { archive(events_per_rank_); }

 private:
  size_t events_per_rank_;
};

}  // namespace laggard
