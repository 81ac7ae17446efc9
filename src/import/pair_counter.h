#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "model/operation.h"

namespace laggard {

// Turns one rank's running count of its Sends and Recvs on a communicator (from 1) into the count
// per direction and peer that both ends agree on. A jump in the running count is a loss. What was
// lost is worked out from the repeating pattern around it; once that fails, every later operation
// has kUnknownSequence.
class PairCounter {
 public:
  // Shows it an operation ahead of its turn, in any order.
  void Observe(uint64_t count, Function function, int32_t peer);
  // True if there is a loss before `count`, and too little has been observed after it.
  bool WantsContext(uint64_t count) const;
  // The sequence of an observed operation. Call it in rising order of `count`.
  uint64_t Sequence(uint64_t count);

  bool gave_up() const { return gave_up_; }

 private:
  using Kind = int32_t;  // a direction and a peer
  struct Observed {
    uint64_t count;
    Kind kind;
  };

  // The kinds from `count` on, by position.
  std::vector<Kind> KindsFrom(uint64_t count) const;
  bool FillShortLoss(uint64_t count);
  bool FillLongLoss(uint64_t count);
  uint64_t Advance(Kind kind);

  uint64_t next_count_ = 1;
  std::vector<Kind> history_;    // ends just before `next_count_`
  std::vector<Observed> ahead_;  // by count; those before `ahead_begin_` have had their turn
  size_t ahead_begin_ = 0;
  std::map<Kind, uint64_t> totals_;
  bool gave_up_ = false;
};

}  // namespace laggard
