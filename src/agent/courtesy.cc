#include "agent/courtesy.h"

#include <sys/resource.h>

#include <cstring>

#include "sensors/kernel_file.h"

namespace laggard {
namespace {

// Low, but not so low that a busy node goes unsampled.
constexpr int kNiceness = 10;
constexpr int kMostCpusInCore = 2;

}  // namespace

Courtesy::Courtesy(bool leaves_binding) {
  if (getpriority(PRIO_PROCESS, 0) < kNiceness) setpriority(PRIO_PROCESS, 0, kNiceness);
  if (leaves_binding) {
    std::memset(&usable_, 0xff, sizeof usable_);
    sched_setaffinity(0, sizeof usable_, &usable_);
  }
  if (sched_getaffinity(0, sizeof usable_, &usable_) != 0) CPU_ZERO(&usable_);
  used_ = usable_;
}

void Courtesy::KeepOff(std::span<const RankProcess> ranks) {
  cpu_set_t wanted = usable_;
  for (int most = kMostCpusInCore; most >= 0; --most) {
    wanted = usable_;
    for (const RankProcess& rank : ranks) {
      cpu_set_t own{};
      if (sched_getaffinity(rank.pid, sizeof own, &own) != 0 || CPU_COUNT(&own) > most) continue;
      CPU_AND(&own, &own, &wanted);
      CPU_XOR(&wanted, &wanted, &own);
    }
    if (CPU_COUNT(&wanted) > 0) break;
  }
  if (CPU_EQUAL(&wanted, &used_)) return;
  used_ = wanted;
  for (const int64_t thread : sensors::ListNumbers("/proc/self/task")) {
    sched_setaffinity(static_cast<pid_t>(thread), sizeof used_, &used_);
  }
}

}  // namespace laggard
