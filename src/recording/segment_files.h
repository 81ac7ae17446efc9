#pragma once

#include <sys/types.h>

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <system_error>

namespace laggard::recording {

// One process's files on disk, kept within a total size. A write that fails leaves no part of
// itself behind.
class SegmentFiles {
 public:
  SegmentFiles(std::string folder, std::string stem, uint64_t max_bytes);
  ~SegmentFiles();
  SegmentFiles(const SegmentFiles&) = delete;
  SegmentFiles& operator=(const SegmentFiles&) = delete;

  const std::string& path() const { return path_; }
  uint64_t next_number() const { return next_number_; }

  // True if the newest segment is still there, and has room for `bytes` more.
  bool CanAppend(size_t bytes);
  std::error_code Append(std::string_view bytes);
  std::error_code StartSegment(std::string_view bytes);

 private:
  struct Segment {
    std::string path;
    uint64_t bytes = 0;
  };

  bool OwnsDescriptor(bool& linked) const;
  void Close();
  void MakeRoom(size_t bytes);

  const std::string folder_;
  const std::string stem_;
  const uint64_t max_bytes_;
  std::deque<Segment> segments_;
  uint64_t total_bytes_ = 0;
  uint64_t next_number_ = 0;
  std::string path_;
  int descriptor_ = -1;
  std::pair<dev_t, ino_t> file_id_;
};

}  // namespace laggard::recording
