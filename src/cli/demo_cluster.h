#pragma once

#include <filesystem>
#include <list>
#include <optional>
#include <string>

#include "agent/shipper.h"
#include "sim/cluster_job.h"

namespace laggard {

// Modelled jobs that record under `folder`, and one agent for all of them that ships to `url`.
class DemoFeed {
 public:
  // Returns once the server has the jobs that have ended, and the past of those that run.
  DemoFeed(const std::filesystem::path& folder, const std::string& url);

  // Call it about once a second.
  void Play();

 private:
  std::list<sim::ClusterJob> running_;
  std::optional<Shipper> shipper_;
};

}  // namespace laggard
