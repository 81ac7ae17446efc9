#pragma once

#include <array>
#include <optional>
#include <string>

#include "base/file_descriptor.h"

namespace laggard {

// Gives nothing, with errno set, if the file is not open, cannot be read or is too large.
inline std::optional<std::string> ReadSmallFile(const FileDescriptor& file, size_t most_bytes) {
  if (!file.valid()) return std::nullopt;
  std::string text;
  for (std::array<char, 4096> buffer{}; text.size() <= most_bytes;) {
    const ssize_t size = read(file.number(), buffer.data(), buffer.size());
    if (size == 0) return text;
    if (size < 0 && errno != EINTR) return std::nullopt;
    if (size > 0) text.append(buffer.data(), size);
  }
  errno = EFBIG;
  return std::nullopt;
}

}  // namespace laggard
