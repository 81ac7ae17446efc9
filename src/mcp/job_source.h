#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "diagnosis/flame_selection.h"
#include "mcp/job_names.h"
#include "model/flame_graph.h"
#include "model/job_report.h"
#include "report/json_report.h"

namespace laggard::mcp {

// A job's line in list_jobs. An empty text is unknown.
struct ListedJob {
  std::string name;
  bool simulated = false;
  std::optional<int32_t> world_size;
  std::optional<int64_t> start_ns;
  std::optional<int64_t> end_ns;
  std::optional<double> slowdown;
  std::optional<double> gpu_hours_lost;
  std::string no_verdict;
  uint64_t finding_count = 0;
  std::string top_finding;
  std::string user;
  std::string state;
};

struct Listing {
  std::vector<ListedJob> jobs;  // the latest first
  std::vector<ReportedProblem> problems;
};

// All that the tools can see, as it is now. What it throws is shown to the client.
class JobSource {
 public:
  virtual ~JobSource() = default;

  // All jobs, or those that `name` selects.
  virtual Listing List(const std::optional<std::string>& name) = 0;
  // One job for each name. The reports last until the next call of this or of List.
  virtual std::vector<NamedJob> Find(const std::vector<std::string>& names) = 0;
  // `job` is one of those last found.
  virtual FlameGraph Flame(const JobReport& job, const FlameRequest& request) = 0;
};

struct Catalogue {
  std::vector<JobReport> jobs;
  std::vector<ReportedProblem> problems;
};

// A source that reads all of its jobs at once.
class CatalogueSource : public JobSource {
 public:
  Listing List(const std::optional<std::string>& name) override;
  std::vector<NamedJob> Find(const std::vector<std::string>& names) override;

 private:
  // The result lasts until the next call.
  virtual const Catalogue& Read() = 0;
};

}  // namespace laggard::mcp
