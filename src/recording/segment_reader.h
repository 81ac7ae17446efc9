#pragma once

#include <cstdint>
#include <string>

#include "base/input_file.h"
#include "recording/frame.h"

namespace laggard::recording {

// Gives the sound blocks of one segment, and finds its way past damage. Throws InputError if the
// file cannot be read or has a newer format.
class SegmentReader {
 public:
  explicit SegmentReader(std::string path);

  const std::string& path() const { return file_.path(); }

  // Returns false when no whole block is left, for now. Reads `read_ahead` bytes at a time or more.
  bool Next(BlockType& type, std::string& content, size_t read_ahead);

  // The bytes skipped as damaged since the last call of this.
  uint64_t TakeDamagedBytes();
  // The bytes after the last whole block, when `Next` has returned false.
  uint64_t leftover_bytes() const { return leftover_bytes_; }

 private:
  std::string_view unread() const { return std::string_view(buffer_).substr(consumed_); }
  bool Fill(size_t bytes, size_t read_ahead);
  bool SkipFileHeader(size_t read_ahead);
  void SkipToNextMarker();
  bool StopAtEnd();

  InputFile file_;
  std::string buffer_;
  size_t consumed_ = 0;
  bool past_header_ = false;
  uint64_t damaged_bytes_ = 0;
  uint64_t leftover_bytes_ = 0;
};

}  // namespace laggard::recording
