#pragma once

#include <cstdint>
#include <optional>

#include "base/time.h"

namespace laggard::sensors {

inline constexpr int64_t kSlowPeriodNs = 5 * kSecondNs;
inline constexpr int64_t kCostlyPeriodNs = 10 * kSecondNs;

// One call of NodeSensors::Sample.
struct Round {
  int64_t now_ns = 0;
  bool thorough = false;
};

// Says in which rounds something is read: the first, thorough ones, and one in each period.
class Cadence {
 public:
  explicit Cadence(int64_t period_ns) : period_ns_(period_ns) {}

  bool IsDue(const Round& round) {
    // Rounds come a little early or late, and the clock may be set back.
    const bool due = round.thorough || !last_ns_ || round.now_ns < *last_ns_ ||
                     round.now_ns - *last_ns_ >= period_ns_ - kSecondNs / 2;
    if (due) last_ns_ = round.now_ns;
    return due;
  }
  void MakeDue() { last_ns_.reset(); }
  void set_period_ns(int64_t period_ns) { period_ns_ = period_ns; }

 private:
  int64_t period_ns_;
  std::optional<int64_t> last_ns_;
};

}  // namespace laggard::sensors
