#pragma once

#include <algorithm>
#include <cstdint>

namespace laggard::plugin {

// How far the host's clock is ahead of a GPU's. A stamp is seen some time after it was made, so
// the least difference is the best. The estimate may rise as fast as clocks can drift apart, so it
// follows drift and is never too low.
class ClockFit {
 public:
  void Add(int64_t host_ns, int64_t device_ns) {
    const int64_t seen_ns = host_ns - device_ns;
    const int64_t drift_ns = std::max<int64_t>(host_ns - host_ns_, 0) / kNsPerNsOfDrift;
    offset_ns_ = known() ? std::min(seen_ns, offset_ns_ + drift_ns) : seen_ns;
    host_ns_ = std::max(host_ns, host_ns_);
  }

  bool known() const { return host_ns_ != 0; }
  int64_t host_ns() const { return host_ns_; }  // of the latest sample
  int64_t offset_ns() const { return offset_ns_; }

 private:
  static constexpr int64_t kNsPerNsOfDrift = 5000;  // 200 ppm

  int64_t host_ns_ = 0;
  int64_t offset_ns_ = 0;
};

}  // namespace laggard::plugin
