#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

namespace laggard {

inline constexpr size_t kMostValuesCounted = 32;

// The nth smallest of a few values. Counting has no branches to mispredict, and so beats
// partitioning.
inline float NthByCounting(std::span<const float> values, int n) {
  std::array<float, kMostValuesCounted> padded;
  padded.fill(std::numeric_limits<float>::max());
  std::ranges::copy(values, padded.begin());
  float nth = std::numeric_limits<float>::lowest();
  for (const float value : values) {
    int smaller = 0;
    for (const float other : padded) smaller += other < value ? 1 : 0;
    nth = std::max(nth, smaller <= n ? value : nth);
  }
  return nth;
}

// The value at `share` of the way through the sorted values, rounding down; 0 if there are none.
// May reorder `values`.
template <typename T>
T QuantileInPlace(std::vector<T>& values, double share) {
  if (values.empty()) return T{};
  const auto nth = values.begin() + static_cast<std::ptrdiff_t>(share * (values.size() - 1));
  if constexpr (std::is_same_v<T, float>) {
    if (values.size() <= kMostValuesCounted) return NthByCounting(values, nth - values.begin());
  }
  std::nth_element(values.begin(), nth, values.end());
  return *nth;
}

// Of an even count, the lower of the middle two: when half of the ranks are slow, the fast half is
// the reference.
template <typename T>
T MedianInPlace(std::vector<T>& values) {
  return QuantileInPlace(values, 0.5);
}

// Which quantile of `count` ranks is the reference. Among many it lies a little below the median,
// so that it is still a fast rank when half are slow and some of the others left no record.
constexpr double ReferenceShare(size_t count) { return count >= 8 ? 0.42 : 0.5; }

template <typename T>
T ReferenceInPlace(std::vector<T>& values) {
  return QuantileInPlace(values, ReferenceShare(values.size()));
}

template <typename T>
T Median(std::vector<T> values) {
  return MedianInPlace(values);
}

// The median of (value, weight) pairs, or `otherwise` if there are none. Reorders them.
template <typename T>
T WeightedMedianInPlace(std::span<std::pair<T, T>> samples, T otherwise) {
  std::ranges::sort(samples);
  T rest = 0;
  for (const auto& [value, weight] : samples) rest += weight;
  const T half = rest / 2;
  for (const auto& [value, weight] : samples) {
    rest -= weight;
    if (rest <= half) return value;
  }
  return otherwise;
}

// The standard deviation that the median absolute deviation implies for normal noise.
inline double RobustSpread(std::vector<double> values) {
  const double centre = MedianInPlace(values);
  for (double& value : values) value = std::abs(value - centre);
  return 1.4826 * MedianInPlace(values);
}

}  // namespace laggard
