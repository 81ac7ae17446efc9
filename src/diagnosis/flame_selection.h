#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "diagnosis/options.h"
#include "model/flame_graph.h"
#include "model/job_report.h"

namespace laggard {

// What `laggard flame` was asked for.
struct FlameRequest {
  std::string job;
  std::optional<int32_t> rank;
  std::optional<int32_t> finding;
  std::optional<TimeBound> from;
  std::optional<TimeBound> to;
  bool cuda = false;
  bool native = false;
  bool versus_peers = false;
};

// Throws std::runtime_error, with what the input holds and how to get what it lacks.
FlameGraph SelectFlameGraph(std::vector<JobReport> jobs,
                            std::span<const std::unique_ptr<ProfileSource>> profiles,
                            const FlameRequest& request);

}  // namespace laggard
