#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "server/live_analysis.h"
#include "server/outbox.h"

namespace laggard {

// Gives a running job's findings their causes. That reads all the readings at hand, so it is done
// when a finding is new and otherwise now and then; in between, what was found is carried over.
class LiveCauses {
 public:
  // For a job that the server knew before it started.
  void Recall(JobReport report) { explained_ = std::move(report); }

  bool KnowsAll(const JobReport& report) const;
  // The pieces are whole from `horizon_ns` on, or throughout if that is empty.
  void Explain(JobLook& look, const std::vector<SharedPiece>& readings,
               const std::vector<SharedPiece>& profiles, std::optional<int64_t> horizon_ns);
  void CarryOver(JobLook& look) const;

 private:
  const Finding* Earlier(const Finding& finding) const;

  std::optional<JobReport> explained_;
  std::vector<bool> lasting_;  // by finding of `explained_`
  std::vector<std::string> added_blind_spots_;
};

}  // namespace laggard
