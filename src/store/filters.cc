#include "store/filters.h"

#include <algorithm>

namespace laggard {
namespace {

bool Allows(const std::string& wanted, const std::string& value) {
  return wanted.empty() || wanted == value;
}

bool AllowsAny(const std::vector<std::string>& wanted, const std::vector<std::string>& values) {
  return wanted.empty() || std::ranges::find_first_of(values, wanted) != values.end();
}

}  // namespace

bool Matches(const JobFilter& filter, const JobEntry& job) {
  return JobIsSelected(job.identity, filter.job) && Allows(filter.user, job.identity.user) &&
         (!filter.state || filter.state == job.state) &&
         filter.updated.Overlaps(job.updated_ns, job.updated_ns) &&
         AllowsAny(filter.hosts, job.hosts);
}

bool Matches(const IncidentFilter& filter, const Incident& incident) {
  const auto is_wanted_gpu = [&](const RankIdentity& rank) {
    return rank.gpu.uuid == filter.gpu_uuid;
  };
  return Allows(filter.job_key, JobKey(incident.job)) && Allows(filter.user, incident.job.user) &&
         (!filter.only_open || incident.open()) &&
         filter.opened.Overlaps(incident.opened_ns, incident.opened_ns) &&
         (filter.gpu_uuid.empty() || std::ranges::any_of(incident.ranks, is_wanted_gpu)) &&
         AllowsAny(filter.hosts, incident.hosts);
}

}  // namespace laggard
