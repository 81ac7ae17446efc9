#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace laggard {

// A nameless file in TMPDIR, gone with the object. Threads may use it at once. Failures throw
// std::system_error.
class ScratchFile {
 public:
  ScratchFile();
  ~ScratchFile();
  ScratchFile(const ScratchFile&) = delete;
  ScratchFile& operator=(const ScratchFile&) = delete;

  // Returns the offset at which the data now lies.
  uint64_t Append(std::span<const std::byte> data);
  void ReadAt(uint64_t offset, std::span<std::byte> data) const;

  // A path by which this process can open it again.
  std::string path() const { return "/proc/self/fd/" + std::to_string(descriptor_); }

 private:
  int descriptor_;
  std::atomic<uint64_t> size_ = 0;
};

}  // namespace laggard
