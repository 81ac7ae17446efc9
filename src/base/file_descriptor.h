#pragma once

#include <unistd.h>

#include <cerrno>
#include <string>
#include <string_view>

namespace laggard {

// Owns the result of open(2) or its like, which is negative if that failed.
class FileDescriptor {
 public:
  explicit FileDescriptor(int number) : number_(number) {}
  ~FileDescriptor() {
    if (valid()) close(number_);
  }
  FileDescriptor(const FileDescriptor&) = delete;
  FileDescriptor& operator=(const FileDescriptor&) = delete;

  bool valid() const { return number_ >= 0; }
  int number() const { return number_; }
  // A name for the open file that holds nothing of the name by which it was opened.
  std::string path() const { return "/proc/self/fd/" + std::to_string(number_); }

  // Returns false, with errno set, if not all of `bytes` could be written.
  bool WriteAll(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t written = write(number_, bytes.data(), bytes.size());
      if (written < 0 && errno != EINTR) return false;
      if (written > 0) bytes.remove_prefix(written);
    }
    return true;
  }

 private:
  int number_;
};

}  // namespace laggard
