#pragma once

#include <chrono>
#include <functional>
#include <thread>

namespace laggard::test {

// Waits up to a minute for `condition` to hold.
inline bool Eventually(const std::function<bool()>& condition) {
  for (int tries = 0; tries < 3000 && !condition(); ++tries)
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  return condition();
}

}  // namespace laggard::test
