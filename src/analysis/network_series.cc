#include "analysis/network_series.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "analysis/statistics.h"

namespace laggard {
namespace {

constexpr size_t kMostStretches = 16;
constexpr double kSamePaceLogRatio = 0.05;

double LogRatio(const NetworkStretch& a, const NetworkStretch& b) {
  return std::abs(std::log(a.seconds_per_byte() / b.seconds_per_byte()));
}

// What joining adds to the squared error of the pace, as in Ward's clustering.
double JoiningCost(const NetworkStretch& a, const NetworkStretch& b) {
  return a.bytes * b.bytes / (a.bytes + b.bytes) * std::pow(LogRatio(a, b), 2);
}

}  // namespace

void NetworkStretch::Join(const NetworkStretch& later) {
  end_ns = std::max(end_ns, later.end_ns);
  steps += later.steps;
  bytes += later.bytes;
  send_wait_s += later.send_wait_s;
}

void NetworkSeries::Add(const NetworkStretch& stretch) {
  if (!stretches_.empty() && LogRatio(stretches_.back(), stretch) < kSamePaceLogRatio) {
    return stretches_.back().Join(stretch);
  }
  if (stretches_.size() == kMostStretches) {
    const size_t later = std::ranges::min(
        std::views::iota(size_t{1}, kMostStretches), {},
        [&](size_t index) { return JoiningCost(stretches_[index - 1], stretches_[index]); });
    stretches_[later - 1].Join(stretches_[later]);
    stretches_.erase(stretches_.begin() + later);
  }
  stretches_.push_back(stretch);
}

std::vector<NetworkStretch> NetworkSeries::Within(int64_t start_ns, int64_t end_ns) const {
  std::vector<NetworkStretch> parts;
  for (const NetworkStretch& whole : stretches_) {
    const int64_t from_ns = std::max(whole.start_ns, start_ns);
    const int64_t to_ns = std::min(whole.end_ns, end_ns);
    if (from_ns >= to_ns) continue;
    const double share = static_cast<double>(to_ns - from_ns) / (whole.end_ns - whole.start_ns);
    parts.push_back(
        {from_ns, to_ns, whole.steps * share, whole.bytes * share, whole.send_wait_s * share});
  }
  return parts;
}

std::vector<NetworkStretch> NetworkSeries::Outside(int64_t start_ns, int64_t end_ns) const {
  std::vector<NetworkStretch> parts = Within(INT64_MIN, start_ns);
  std::ranges::copy(Within(end_ns, INT64_MAX), std::back_inserter(parts));
  return parts;
}

NetworkStretch Total(const std::vector<NetworkStretch>& stretches) {
  NetworkStretch total{.start_ns = stretches.empty() ? 0 : stretches.front().start_ns};
  for (const NetworkStretch& stretch : stretches) total.Join(stretch);
  return total;
}

double UsualSecondsPerByte(const std::vector<NetworkStretch>& stretches) {
  std::vector<std::pair<double, double>> paces;
  paces.reserve(stretches.size());
  for (const NetworkStretch& stretch : stretches) {
    paces.emplace_back(stretch.seconds_per_byte(), stretch.bytes);
  }
  return WeightedMedianInPlace<double>(paces, 0);
}

}  // namespace laggard
