#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "model/block.h"
#include "recording/block_decoder.h"
#include "recording/segment_reader.h"

namespace laggard::recording {

// The segments of one process that have not been read yet. Thread-safe.
class SegmentQueue {
 public:
  void Add(uint64_t number, std::string path);
  bool empty() const;
  std::optional<std::string> TakeOldest();

 private:
  mutable std::mutex mutex_;
  std::multimap<uint64_t, std::string> paths_;
};

// One process's segments as a series of blocks.
class RecordingSource : public BlockSource {
 public:
  // With `following`, the end of the newest segment is not the end of the recording.
  RecordingSource(Process process, std::shared_ptr<SegmentQueue> segments, bool following);

  const Process& process() const override { return process_; }
  bool Next(Block& block, size_t operations_wanted) override;

 private:
  void Advance(Block& block, size_t read_ahead);
  bool ReadStoredBlock(Block& block, size_t read_ahead);

  Process process_;
  std::shared_ptr<SegmentQueue> segments_;
  bool following_;
  std::optional<SegmentReader> segment_;
  BlockDecoder decoder_;
};

}  // namespace laggard::recording
