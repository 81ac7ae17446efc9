#pragma once

#include <filesystem>

namespace laggard::sim {

// A new cgroup, of version 1 or 2, that limits the CPU time of those who join it. It is removed
// with the object, so they must have ended by then.
class CpuQuota {
 public:
  // Throws InputError if this user may make none.
  CpuQuota(int quota_us, int period_us);
  ~CpuQuota();
  CpuQuota(const CpuQuota&) = delete;
  CpuQuota& operator=(const CpuQuota&) = delete;

  // Moves the calling process into it. Throws InputError.
  void Join() const;

 private:
  std::filesystem::path folder_;
};

}  // namespace laggard::sim
