#pragma once

#include <cstdint>

namespace laggard {

// What one window of analysis leaves for charts.
struct WindowSummary {
  uint64_t number = 0;  // counts up from 0 within the job
  int64_t start_ns = 0;
  int64_t end_ns = 0;

  bool operator==(const WindowSummary&) const = default;
};

// What is drawn of a whole job. Its size does not grow with the job's length.
struct JobCharts {
  WindowSummary overview;

  bool operator==(const JobCharts&) const = default;
};

}  // namespace laggard
