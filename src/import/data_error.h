#pragma once

#include <stdexcept>

namespace laggard {

// Why data cannot be read. Whoever knows the file adds its name.
class DataError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace laggard
