#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <system_error>

#include "model/block.h"

namespace laggard {

// Writes one process's recording into a folder, as a series of segment files that each stand
// alone. It keeps one file open. Not thread-safe.
class RecordingWriter {
 public:
  static constexpr uint64_t kNoLimit = std::numeric_limits<uint64_t>::max();

  // Touches no file. The oldest segments are removed to keep all of them within `max_bytes`.
  RecordingWriter(std::string folder, Process process, uint64_t max_bytes = kNoLimit);
  ~RecordingWriter();  // calls MarkEnd

  // Appends a block of any size, making the folder if need be. After an error the block's
  // operations are lost, and the next call tries again: it marks the gap and restates the rest.
  std::error_code Write(const Block& block);

  // Says that the recording is whole so far. More may still be written after it.
  void MarkEnd();

  // How many operations `Write` has lost.
  uint64_t operations_lost() const;

  // The segment written last; empty before the first.
  const std::string& path() const;

 private:
  class Encoder;
  std::unique_ptr<Encoder> encoder_;
};

}  // namespace laggard
