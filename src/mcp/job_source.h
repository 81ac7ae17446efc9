#pragma once

#include <vector>

#include "diagnosis/flame_selection.h"
#include "model/flame_graph.h"
#include "model/job_report.h"
#include "report/json_report.h"

namespace laggard::mcp {

struct Catalogue {
  std::vector<JobReport> jobs;
  std::vector<ReportedProblem> problems;
};

// All that the tools can see. What it throws is shown to the client.
class JobSource {
 public:
  virtual ~JobSource() = default;

  // The jobs as they are now. A tool calls it once, and the result lasts until the next call.
  virtual const Catalogue& Read() = 0;
  // `job` is one of those last read.
  virtual FlameGraph Flame(const JobReport& job, const FlameRequest& request) = 0;
};

}  // namespace laggard::mcp
