#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "agent/ship_recording.h"
#include "agent/thinning.h"
#include "recording/shipment.h"

namespace laggard {

// One recording on its way to one job's server. It follows where the server says it stands.
class Consignment {
 public:
  // The next parcel, with about `bytes_wanted` of frames at most. With `is_over`, what is written
  // by now is all that the job will get.
  recording::Parcel Pack(const LocalRecording& recording, size_t bytes_wanted, bool is_over,
                         const std::optional<recording::Thinning>& thinning);

  // Takes the answer to the last parcel. Returns true if more can be sent at once.
  bool Follow(const recording::Standing& standing);

  recording::Position durable() const {
    return standing_ ? standing_->durable : recording::Position();
  }
  bool is_done() const { return standing_ && standing_->closed; }
  // All that was written when the last parcel was packed is acknowledged, and so is its end.
  bool is_acknowledged() const {
    return is_done() || (standing_ && is_at_end_ && !is_closing_ && standing_->durable >= to_);
  }

 private:
  std::optional<recording::Standing> standing_;
  recording::Position to_;  // these three are of the last parcel
  bool is_at_end_ = false;
  bool is_closing_ = false;
  bool has_delivered_ = false;
  // From `durable` on, since the server may fall back to any of these places.
  std::map<recording::Position, ThinnedSoFar> thinned_;
};

}  // namespace laggard
