#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "model/fleet.h"
#include "model/job_report.h"

namespace laggard {

// A finding's fault, without its figures. Findings of two looks at a job whose subjects meet are
// the same finding.
struct FaultSubject {
  static FaultSubject Of(const Finding& finding);
  static FaultSubject Of(const Incident& incident);
  bool Meets(const FaultSubject& other) const;

  FindingKind kind = {};
  Pattern pattern = {};
  Cause cause = {};  // it tells a node's faults apart; another finding's may be found later
  std::vector<std::string> hosts;
  std::vector<RankIdentity> ranks;
};

// Follows a job's findings from look to look, so that one fault is one incident however its
// figures, its wording and its place in the report change.
class IncidentBook {
 public:
  explicit IncidentBook(std::vector<Incident> known = {});

  // `ongoing` is by finding, and all false once the job is over. Returns true if an incident
  // was opened or resolved, or got another cause.
  bool Update(const JobIdentity& job, const JobReport& report, const std::vector<bool>& ongoing,
              bool is_over, int64_t now_ns);

  const std::vector<Incident>& incidents() const { return incidents_; }  // oldest first

 private:
  std::vector<Incident> incidents_;
  std::map<std::string, int64_t> quiet_since_ns_;  // by id
};

}  // namespace laggard
