#pragma once

#include <cstdint>
#include <string_view>

#include "base/hash.h"

namespace laggard::sim {

// Random numbers that depend only on a seed and on what they are asked for, never on the order of
// asking. A job therefore has the same noise with and without its fault.
class Noise {
 public:
  constexpr explicit Noise(uint64_t seed) : state_(seed) {}

  constexpr Noise For(uint64_t key) const {
    return Noise(HashCombine(HashCombine(state_, key), 0));
  }
  constexpr Noise For(std::string_view purpose) const { return For(HashText(purpose)); }

  constexpr uint64_t bits() const { return state_; }
  constexpr double Between(double low, double high) const {
    return low + (high - low) * static_cast<double>(state_ >> 11) * 0x1p-53;
  }
  constexpr bool Chance(double probability) const { return Between(0, 1) < probability; }
  constexpr int Below(int count) const { return static_cast<int>(Between(0, count)); }

  // Bell-shaped about 0, with a standard deviation of 1 and no value beyond 3.5.
  constexpr double Bell() const {
    uint64_t sum = 0;
    for (int shift = 0; shift < 64; shift += 16) sum += (state_ >> shift) & 0xffff;
    return (static_cast<double>(sum) / 0xffff - 2) * 1.732;
  }

 private:
  uint64_t state_;
};

}  // namespace laggard::sim
