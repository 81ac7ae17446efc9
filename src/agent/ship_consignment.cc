#include "agent/ship_consignment.h"

#include <utility>

namespace laggard {

recording::Parcel Consignment::Pack(const LocalRecording& recording, size_t bytes_wanted,
                                    bool is_over,
                                    const std::optional<recording::Thinning>& thinning) {
  recording::Parcel parcel{.recording_id = recording.id, .kind = recording.kind};
  if (!standing_) return parcel;
  parcel.from = standing_->received;
  FramesRead read = is_closing_ && parcel.from == to_
                        ? FramesRead{.to = to_, .is_at_end = true}
                        : ReadFrames(recording, parcel.from, bytes_wanted);
  parcel.to = to_ = read.to;
  parcel.frames = std::move(read.frames);
  parcel.closed = is_closing_ = is_over && read.is_at_end;
  is_at_end_ = read.is_at_end;
  if (thinning && recording.kind == recording::RecordingKind::kOperations &&
      !parcel.frames.empty()) {
    thinned_.erase(thinned_.upper_bound(parcel.from), thinned_.end());
    ThinnedSoFar so_far;
    if (!thinned_.empty()) so_far = thinned_.rbegin()->second;
    // An earlier agent may have dropped the operation just before.
    if (!has_delivered_ && parcel.from != recording::Position()) so_far.gap_from_order = 0;
    parcel.thinned = ThinFrames(parcel.frames, *thinning, so_far);
    thinned_[parcel.to] = so_far;
  }
  return parcel;
}

bool Consignment::Follow(const recording::Standing& standing) {
  const std::optional<recording::Standing> before = std::exchange(standing_, standing);
  if (standing.closed) thinned_.clear();
  while (thinned_.size() > 1 && std::next(thinned_.begin())->first <= standing.durable)
    thinned_.erase(thinned_.begin());
  if (standing.closed) return false;
  if (!before) return true;
  if (standing.received == before->received) return false;
  has_delivered_ |= standing.received == to_;
  return standing.received != to_ || !is_at_end_;
}

}  // namespace laggard
