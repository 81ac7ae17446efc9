#pragma once

#include <cstdint>
#include <vector>

#include "analysis/job_layout.h"
#include "analysis/matching.h"

namespace laggard {

// Puts all ranks on the job's clock, which is its first rank's host clock, by the rule that the
// ranks of a collective end together. It serves to cut windows and to draw timelines; no verdict
// compares two ranks' clocks through it.
class ClockAlignment {
 public:
  // Fits the clocks to a window and sets Group::end_ns.
  void Update(const JobLayout& layout, const Window& window, Matching& matching);

  // A rank that no window has held is taken at its word.
  int64_t OnJobClock(uint32_t rank, int64_t device_ns) const {
    return rank < offsets_ns_.size() ? device_ns + offsets_ns_[rank] : device_ns;
  }

  // Its host's clock less the job's, at the last window.
  int64_t HostAheadNs(uint32_t rank) const {
    return rank < host_ahead_ns_.size() ? host_ahead_ns_[rank] : 0;
  }

  void Keep(auto& archive) { archive(offsets_ns_, host_ahead_ns_); }

 private:
  void Align(uint32_t rank, const JobLayout& layout, const Window& window, Matching& matching,
             bool is_reference);

  std::vector<int64_t> offsets_ns_;
  std::vector<int64_t> host_ahead_ns_;
};

}  // namespace laggard
