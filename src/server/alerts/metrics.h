#pragma once

#include <cstddef>
#include <string>

#include "server/fleet.h"

namespace laggard {

inline constexpr const char* kMetricsContentType = "text/plain; version=0.0.4; charset=utf-8";

inline constexpr size_t kMostJobsInMetrics = 200;
inline constexpr size_t kMostHostsInMetrics = 200;

// This server and its own jobs, in Prometheus's text format. It needs no store. The number of
// series is bounded, whatever the number of jobs, ranks and hosts.
std::string PrometheusMetrics(Fleet& fleet);

}  // namespace laggard
