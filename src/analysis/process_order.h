#pragma once

#include <tuple>

#include "model/process.h"

namespace laggard {

// A fixed order, so that the order in which processes were heard of cannot change a report.
inline bool ComesBefore(const Process& a, const Process& b) {
  return std::tie(a.global_rank, a.host, a.pid) < std::tie(b.global_rank, b.host, b.pid);
}

}  // namespace laggard
