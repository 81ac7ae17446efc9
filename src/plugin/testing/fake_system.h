#pragma once

// Stands between the plugin and the C library, in a program that exports these overrides: it owns
// the clock, can make the disk fail, and counts allocations. Until it is told to, it changes
// nothing.

#include <atomic>
#include <cstdint>
#include <functional>

#include "base/time.h"

namespace laggard::test {

// In the real future, so that the C library's timed waits do not end at once.
inline constexpr int64_t kFirstUnixNs = 2'200'000'000 * kSecondNs;
inline constexpr int64_t kFirstGpuNs = 1'700'000'000 * kSecondNs;

// From now on, time passes only in `Advance`, so no test depends on the machine's speed.
void TakeOverClock();
// The plugin's collecting thread makes its rounds as they fall due. It needs a live communicator.
void Advance(int64_t duration_ns);
int64_t UnixNowNs();
int64_t GpuNowNs();

struct FakeDisk {
  std::atomic<bool> full = false;   // a write stores half of its bytes, and the next one fails
  std::atomic<bool> stuck = false;  // writes do not return
  std::atomic<int> failed_writes = 0;
  std::atomic<uint64_t> free_shared_memory_bytes = uint64_t{1} << 36;
};
FakeDisk& Disk();

uint64_t AllocationsOnThisThread();

// Waits, in real time, for what the plugin's writing thread does.
void WaitUntil(const std::function<bool()>& done);

}  // namespace laggard::test
