#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <string>
#include <unordered_map>

#include "base/time.h"

namespace laggard::api {

// Lets each client make `burst` requests at once, and `per_s` a second after that. Thread-safe.
class RateLimit {
 public:
  RateLimit(int64_t per_s, int64_t burst)
      : cost_ns_(kSecondNs / per_s), most_debt_ns_(burst * cost_ns_) {}

  // `now_ns` is on a steady clock.
  bool Admit(const std::string& client, int64_t now_ns) {
    const std::scoped_lock lock(mutex_);
    if (now_ns >= next_sweep_ns_) {
      std::erase_if(paid_up_at_ns_, [&](const auto& entry) { return entry.second <= now_ns; });
      next_sweep_ns_ = now_ns + most_debt_ns_;
    }
    int64_t& paid_up_at_ns = paid_up_at_ns_.try_emplace(client, now_ns).first->second;
    const int64_t later_ns = std::max(paid_up_at_ns, now_ns) + cost_ns_;
    if (later_ns - now_ns > most_debt_ns_) return false;
    paid_up_at_ns = later_ns;
    return true;
  }

 private:
  const int64_t cost_ns_;
  const int64_t most_debt_ns_;
  std::mutex mutex_;
  std::unordered_map<std::string, int64_t> paid_up_at_ns_;
  int64_t next_sweep_ns_ = 0;
};

}  // namespace laggard::api
