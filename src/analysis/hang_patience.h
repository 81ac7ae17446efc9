#pragma once

#include <cstdint>
#include <optional>

#include "analysis/hang_waits.h"

namespace laggard {

// Judges time: how long a wait may last in this job, and who still moves or lives. It compares
// durations, each measured on one host; hosts' clocks only ever speak in a rank's favour.
class Patience {
 public:
  Patience(const ConnectedRanks& job, const Waits& waits, std::optional<int64_t> now_ns);

  // True if the wait has lasted too long, or is in a dump, which is taken because something has.
  bool IsOverdue(size_t rank, const Wait& wait) const;
  // True if the rank left in good order from inside an operation that a minority, with nothing
  // else to do, had not issued. That wait could never have ended, however short it was.
  bool GaveUp(size_t rank, const Wait& wait) const;
  // True if the rank made progress shortly before its last sign of life.
  bool IsMoving(size_t rank) const;
  // True if its signs of life stopped while others waited on.
  bool IsSilent(size_t rank) const;
  // True if it fell silent before it had waited long: what it left unfinished then means nothing.
  bool DiedFirst(size_t rank) const;

 private:
  bool IsWarmUp(size_t rank, const Wait& wait) const;
  int64_t SilenceNs(size_t rank) const;

  const ConnectedRanks& job_;
  const Waits& waits_;
  std::optional<int64_t> now_ns_;
  int64_t limit_ns_ = 0;
  int64_t warm_up_limit_ns_ = 0;
  int64_t longest_wait_ns_ = 0;
  int64_t longest_wait_end_ns_ = 0;
};

}  // namespace laggard
