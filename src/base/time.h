#pragma once

#include <cstdint>

namespace laggard {

inline constexpr int64_t kMicrosecondNs = 1'000;
inline constexpr int64_t kMillisecondNs = 1'000'000;
inline constexpr int64_t kSecondNs = 1'000'000'000;

constexpr double ToSeconds(int64_t ns) { return static_cast<double>(ns) / kSecondNs; }

}  // namespace laggard
