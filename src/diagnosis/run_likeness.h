#pragma once

#include <string>
#include <vector>

#include "model/job_report.h"

namespace laggard {

// Clauses that say why two jobs are not the same work. None if nothing shows that.
std::vector<std::string> WhyUnalike(const JobReport& a, const JobReport& b);

// Its world size, or else the number of ranks that left a record.
size_t GpuCount(const JobReport& job);

// Sorted. For readings that belong to no job, the hosts that were checked.
std::vector<std::string> HostsOf(const JobReport& job);

// Whether the lack of a straggler among its findings means that it had none.
bool JudgesStragglers(const JobReport& job);

}  // namespace laggard
