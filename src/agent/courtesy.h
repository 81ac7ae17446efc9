#pragma once

#include <sched.h>

#include <span>

#include "agent/rank_process.h"

namespace laggard {

// Keeps the agent out of the job's way. Make it before starting any thread.
class Courtesy {
 public:
  // Lowers this process's priority. With `leaves_binding` it may use any CPU that its cgroup has,
  // and not only those of the task that started it.
  explicit Courtesy(bool leaves_binding);

  // Moves all threads off the cores that are a rank's only one, if that leaves any.
  void KeepOff(std::span<const RankProcess> ranks);

 private:
  cpu_set_t usable_{};
  cpu_set_t used_{};
};

}  // namespace laggard
