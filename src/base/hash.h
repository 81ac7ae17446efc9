#pragma once

#include <cstdint>
#include <string_view>

namespace laggard {

// Hashes that are the same on every machine and in every run. Not for adversarial input.
constexpr uint64_t HashCombine(uint64_t seed, uint64_t value) {
  const uint64_t mixed =
      (seed ^ (value + 0x9e3779b97f4a7c15ULL + (seed << 6))) * 0xff51afd7ed558ccdULL;
  return mixed ^ (mixed >> 32);
}

constexpr uint64_t HashText(std::string_view text, uint64_t seed = 0) {
  for (const char c : text) seed = HashCombine(seed, static_cast<unsigned char>(c));
  return HashCombine(seed, text.size());
}

}  // namespace laggard
