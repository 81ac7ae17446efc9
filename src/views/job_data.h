#pragma once

#include <memory>
#include <string>
#include <vector>

#include "model/fleet.h"
#include "model/job_charts.h"
#include "model/job_report.h"
#include "model/profile.h"
#include "model/reading.h"

namespace laggard {

// What the views of one job are drawn from: files, or a server. One thread uses it at a time.
class JobData {
 public:
  virtual ~JobData() = default;

  virtual const JobEntry& entry() = 0;
  virtual const JobReport& report() = 0;
  virtual const JobCharts& charts() = 0;
  // Those that overlap `time`, in order; none if they are more than `most`, or were not kept.
  virtual std::vector<WindowSummary> Windows(TimeRange time, size_t most) = 0;
  // These may give more than was asked for. No `hosts` means all.
  virtual std::vector<std::unique_ptr<NodeSource>> Readings(const std::vector<std::string>& hosts,
                                                            TimeRange time) = 0;
  virtual std::vector<std::unique_ptr<ProfileSource>> Profiles(
      const std::vector<std::string>& hosts, TimeRange time) = 0;
};

}  // namespace laggard
