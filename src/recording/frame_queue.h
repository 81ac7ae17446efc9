#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "recording/block_decoder.h"

namespace laggard::recording {

// The frames of one process's recording in memory, as they were stored, for readers that each go
// at their own pace. Offsets count from the first byte ever added.
class FrameQueue {
 public:
  struct Reader {
    uint64_t offset = 0;
    BlockDecoder decoder;
  };

  // Whole frames, which may hold anything.
  void Add(std::string_view frames) { bytes_.append(frames); }
  uint64_t end() const { return start_ + bytes_.size(); }

  // Moves the reader past the next frame that says who wrote the recording, or else to the end.
  std::optional<Process> FindProcess(Reader& reader);
  // Replaces `block` with the reader's next one, or returns false if there is none before `limit`.
  bool Next(Reader& reader, uint64_t limit, Block& block) const;
  // No reader stands before `offset`.
  void DropBefore(uint64_t offset);

  void Keep(auto& archive) { archive(bytes_, start_, name_); }

 private:
  std::optional<BlockType> TakeFrame(uint64_t& offset, uint64_t limit, std::string& content) const;

  std::string bytes_;
  uint64_t start_ = 0;
  std::string name_;  // for notes on damage
};

}  // namespace laggard::recording
