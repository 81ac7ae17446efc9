#include "config/small_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>

namespace laggard {

std::optional<std::string> ReadSmallFile(const FileDescriptor& file, size_t most_bytes) {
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

std::string JoinTexts(const std::vector<std::string>& texts) {
  std::string joined;
  for (const std::string& text : texts) joined.append(text).push_back('\0');
  return joined;
}

std::vector<std::string> ReadTrustedTexts(const std::string& path, size_t most_bytes) {
  const FileDescriptor file(
      open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  struct stat status{};
  if (!file.valid() || fstat(file.number(), &status) != 0 || !S_ISREG(status.st_mode) ||
      (status.st_uid != 0 && status.st_uid != geteuid()) ||
      (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    return {};
  }
  const std::string joined = ReadSmallFile(file, most_bytes).value_or("");
  std::vector<std::string> texts;
  if (!joined.ends_with('\0')) return texts;
  for (size_t start = 0; start < joined.size(); start += texts.back().size() + 1) {
    texts.emplace_back(&joined[start]);
  }
  return texts;
}

}  // namespace laggard
