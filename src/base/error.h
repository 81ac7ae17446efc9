#pragma once

#include <stdexcept>
#include <string>

namespace laggard {

// Input that cannot be used. The message is for the user: it names the file and the cause.
class InputError : public std::runtime_error {
 public:
  InputError(const std::string& path, const std::string& cause)
      : std::runtime_error(path + ": " + cause) {}
};

}  // namespace laggard
