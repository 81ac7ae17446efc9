#pragma once

#include <array>
#include <cstdint>
#include <deque>

#include "plugin/nccl/events.h"
#include "plugin/nccl/pending_operation.h"

namespace laggard::plugin {

// Decides which of one communicator's GPU stamps to believe.
//
// NCCL finds an operation's stamps by counting work on each channel, in a ring of 64. If the GPU
// runs work that the host does not count, the channel has *shifted*: it gives the stamps of earlier
// operations for ever. If the host reads too late, a later operation has *overwritten* them.
// Both show because the kernels of a communicator run one after another.
class StampJudge {
 public:
  // Marks the stamps that are later than those of a later operation.
  void MarkOverwritten(const std::deque<PendingOperation*>& queue) const;

  // Sets the timing, start and end. Operations come in the order of their kernels.
  void Judge(PendingOperation& pending);

  // The earliest start that nothing known so far speaks against, or 0. With `ended`, only channels
  // that have ended count.
  int64_t PlausibleStartNs(const PendingOperation& pending, bool ended) const;

  bool any_shifted() const { return shifted_ != 0; }
  bool all_shifted() const { return any_shifted() && shifted_ == used_; }

 private:
  struct Channel {
    int64_t start_ns = 0;  // the last stamps that it gave, and their kernel
    int64_t end_ns = 0;
    uint64_t plan = 0;
    uint32_t early_streak = 0;
  };
  enum class Verdict { kGood, kBad, kShifted };

  bool IsShifted(uint8_t channel) const { return (shifted_ >> channel & 1) != 0; }
  bool RunsBackwards(const PendingOperation& pending, const ChannelStamps& stamps) const;
  void NoteHazard(const PendingOperation& pending);
  bool TrustIfPlain(PendingOperation& pending);
  Verdict Check(const PendingOperation& pending, const ChannelStamps& stamps);
  Verdict CheckAgainstCall(const PendingOperation& pending, const ChannelStamps& stamps);
  bool IsSuspect(const PendingOperation& pending) const { return pending.serial < suspect_until_; }
  bool IsOnProbation(const PendingOperation& pending) const {
    return pending.plan == distrusted_plan_ || pending.serial < distrust_until_;
  }

  std::array<Channel, kMostChannels> channels_;
  uint64_t used_ = 0;  // bit sets of channels
  uint64_t shifted_ = 0;
  uint64_t plan_ = 0;
  int64_t earlier_plans_end_ns_ = 0;
  int64_t latest_end_ns_ = 0;

  uint64_t suspect_until_ = 0;  // serials
  uint64_t distrust_until_ = 0;
  uint64_t distrusted_plan_ = 0;
};

}  // namespace laggard::plugin
