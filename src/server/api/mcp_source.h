#pragma once

#include <memory>
#include <vector>

#include "mcp/job_source.h"
#include "server/api/visible_jobs.h"

namespace laggard::api {

// A fleet for MCP's tools, in which a job's name is its key. Only the jobs named are loaded.
class McpSource : public mcp::JobSource {
 public:
  explicit McpSource(const VisibleJobs& jobs) : jobs_(jobs) {}

  mcp::Listing List(const std::optional<std::string>& name) override;
  std::vector<mcp::NamedJob> Find(const std::vector<std::string>& names) override;
  FlameGraph Flame(const JobReport& job, const FlameRequest& request) override;

 private:
  const VisibleJobs& jobs_;
  std::vector<std::unique_ptr<JobData>> found_;
};

}  // namespace laggard::api
