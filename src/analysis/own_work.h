#pragma once

#include <cstdint>
#include <vector>

#include "analysis/launches.h"

namespace laggard {

// What a rank did by itself to get ready for one launch, with all waiting left out.
struct Work {
  enum class Basis : uint8_t {
    kGuessed,  // a record is missing, so this is what its peers did
    kImputed,  // hidden by a queue: what its peers did, within the bounds that the stamps set
    kMeasured,
    kNoWork,  // the launch rode along with an earlier one
  };
  float seconds = 0;
  float host_delay_s = -1;  // the part before the CPU had issued the launch; negative if unknown
  Basis basis = Basis::kGuessed;
  // It ran beside a long wait, and may have been held up by it.
  bool beside_wait = false;
};

struct OwnWork {
  Launches launches;
  std::vector<std::vector<Work>> by_member;  // and launch
  std::vector<Work> usual;                   // by launch: the median of the role
  double guessed_share = 0;                  // leaving out the first launches, which follow nothing
};

// For a role with Evidence::kTimeline.
OwnWork MeasureOwnWork(const RoleTimeline& timeline, const Window& window);

}  // namespace laggard
