#pragma once

#include <chrono>
#include <cstdint>

namespace laggard {

inline int64_t UnixNowNs() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace laggard
