#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "diagnosis/survey.h"
#include "model/job_report.h"

namespace laggard {

inline constexpr const char* kNcclVersionName = "NCCL";

// Counts who has which value of each version or setting.
class ConfigurationTally {
 public:
  // Call it for each device or process that has the value. An empty one is not counted.
  void Add(const std::string& name, const std::string& value, const std::string& host);
  // By name, and within one the commonest value first.
  std::vector<Configuration> Finish() const;

 private:
  struct Holders {
    size_t count = 0;
    std::set<std::string> hosts;
  };
  std::map<std::string, std::map<std::string, Holders>> values_;
};

// Adds the hosts' drivers, kernels and firmware to JobReport::versions.
void AuditVersions(const std::vector<HostSurvey>& hosts, JobReport& job);

// Makes it the cause of a finding that has none if its hosts alone have some version, and all of
// their ranks are affected.
void BlameVersions(const JobReport& job, Finding& finding);

}  // namespace laggard
