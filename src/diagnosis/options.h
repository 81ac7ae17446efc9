#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "diagnosis/disturbance.h"

namespace laggard {

// A moment given by the user.
struct TimeBound {
  int64_t ns = 0;
  bool from_job_start = false;  // otherwise Unix time
};

// What a report covers. An empty field restricts nothing. Hosts and communicators narrow what is
// shown and never what is compared, so a scope cannot move the blame onto a victim.
struct Scope {
  std::string job;
  std::vector<std::string> hosts;
  std::vector<std::string> communicators;  // ids in hexadecimal, or names
  std::optional<TimeBound> from;
  std::optional<TimeBound> to;
};

struct EngineOptions {
  double min_cost_share = 0.03;  // of job time, while a straggler lasts
  double min_bandwidth_drop = 0.30;
  size_t window_operations = 0;  // per rank; 0 chooses by the job's size
  Scope scope;
  std::vector<Disturbance> disturbances;  // counted, but not judged
};

}  // namespace laggard
