#pragma once

#include <memory>
#include <string>
#include <vector>

#include "diagnosis/gpu_history.h"
#include "server/fleet.h"

namespace laggard::api {

// A fleet's jobs as one caller may see them. Routes and MCP tools read jobs only through this, and
// another user's job is to them as one that does not exist.
class VisibleJobs {
 public:
  // An empty `user` sees all.
  VisibleJobs(Fleet& fleet, std::string user) : fleet_(fleet), user_(std::move(user)) {}

  std::vector<JobEntry> Jobs(JobFilter filter) const;
  // `job` is read as by JobIsSelected.
  std::vector<Incident> Incidents(IncidentFilter filter, const std::string& job) const;
  // This server's own, which need no store.
  std::vector<JobEntry> OwnJobs() const;

  // The job of that key, or else the only one that it selects. Throws Refusal.
  std::unique_ptr<JobData> Open(const std::string& wanted) const;
  // The same, and the evidence of its stragglers says what other jobs show of their GPUs.
  std::unique_ptr<JobData> OpenWithHistory(const std::string& wanted) const;

  std::vector<ServedJob> WithOffenders() const;
  std::vector<ServedJob> OnGpu(const std::string& uuid) const;
  std::vector<ServedJob> OnHost(const std::string& host) const;

 private:
  bool Sees(const JobIdentity& job) const { return user_.empty() || job.user == user_; }
  std::string KeyOf(const std::string& wanted) const;
  void AddHistory(const JobEntry& entry, JobReport& report) const;

  Fleet& fleet_;
  const std::string user_;
};

}  // namespace laggard::api
