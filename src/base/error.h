#pragma once

#include <stdexcept>
#include <string>

namespace laggard {

// Input that cannot be used. The message is for the user: it names the file and the cause.
class InputError : public std::runtime_error {
 public:
  InputError(const std::string& path, const std::string& cause)
      : std::runtime_error(path + ": " + cause), path_size_(path.size()) {}

  std::string path() const { return {what(), path_size_}; }
  std::string cause() const { return what() + path_size_ + 2; }

 private:
  size_t path_size_;
};

}  // namespace laggard
