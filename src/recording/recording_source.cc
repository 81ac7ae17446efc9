#include "recording/recording_source.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace laggard::recording {
namespace {

// Each read opens the file anew, so one should bring all that is wanted.
constexpr size_t kBytesReadPerOperation = 12;

}  // namespace

void SegmentQueue::Add(uint64_t number, std::string path) {
  const std::scoped_lock lock(mutex_);
  paths_.emplace(number, std::move(path));
}

bool SegmentQueue::empty() const {
  const std::scoped_lock lock(mutex_);
  return paths_.empty();
}

std::optional<std::string> SegmentQueue::TakeOldest() {
  const std::scoped_lock lock(mutex_);
  if (paths_.empty()) return std::nullopt;
  return std::move(paths_.extract(paths_.begin()).mapped());
}

RecordingSource::RecordingSource(Process process, std::shared_ptr<SegmentQueue> segments,
                                 bool following)
    : process_(std::move(process)), segments_(std::move(segments)), following_(following) {
  process_.input_kind = kInputKind;
}

bool RecordingSource::Next(Block& block, size_t operations_wanted) {
  Recycle(block);
  Advance(block, std::clamp<size_t>(operations_wanted, 64, 1 << 13) * kBytesReadPerOperation);
  return decoder_.Give(block, operations_wanted);
}

// Reads until a history block is open, or there is no more.
void RecordingSource::Advance(Block& block, size_t read_ahead) {
  while (!decoder_.has_history()) {
    std::optional<std::string> path;
    if (!segment_) {
      path = segments_->TakeOldest();
      if (!path) break;
      decoder_.BeginSegment(*path);
    }
    // Asked first: only a segment that already had a successor is sure to be whole.
    const bool finished = !following_ || !segments_->empty();
    try {
      if (path) segment_.emplace(*path);
      if (ReadStoredBlock(block, read_ahead)) continue;
      if (!finished) return;
      if (segment_->leftover_bytes() > 0) decoder_.NoteCutOff(block);
    } catch (const InputError& error) {
      decoder_.NoteUnreadable(block, error.what());
    }
    segment_.reset();
  }
  if (!decoder_.has_history() && !following_) decoder_.NoteEnd(block);
}

bool RecordingSource::ReadStoredBlock(Block& block, size_t read_ahead) {
  BlockType type{};
  std::string content;
  const bool found = segment_->Next(type, content, read_ahead);
  if (segment_->TakeDamagedBytes() > 0) decoder_.NoteSkippedBytes(block);
  if (found) decoder_.Accept(type, content, block);
  return found;
}

}  // namespace laggard::recording
