#pragma once

#include <stdexcept>
#include <string>

namespace laggard::api {

// Ends a request with an HTTP status of 400 or more. The message is for the caller.
class Refusal : public std::runtime_error {
 public:
  Refusal(int status, const std::string& why) : std::runtime_error(why), status_(status) {}

  int status() const { return status_; }

 private:
  int status_;
};

}  // namespace laggard::api
