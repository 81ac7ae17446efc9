#pragma once

#include <memory>
#include <string>
#include <vector>

#include "server/incident_book.h"
#include "server/live_causes.h"
#include "server/sample_shelf.h"

namespace laggard {

// A job as readers see it.
struct JobSnapshot {
  JobEntry entry;
  std::shared_ptr<const JobVerdict> verdict;
  std::vector<Incident> incidents;
  std::vector<SharedPiece> readings;  // the latest, which the store may not have yet
  std::vector<SharedPiece> profiles;
};

// Turns looks at a job into what readers and the store get: causes, incidents and its entry.
class JobPublisher {
 public:
  JobPublisher(std::string key, std::string server, Store& store, Outbox& outbox);

  // For a job that was published before. Throws if the store is away.
  void Recall();

  // With `has_left`, all of the job's processes have gone, so no finding lasts.
  // Throws if the job is over and the store, which has its older readings, is away.
  std::shared_ptr<const JobSnapshot> Publish(JobLook look, const JobIdentity& job, JobState state,
                                             bool has_left, bool thinned, const SampleShelf& shelf);

  // The incidents that the last call opened.
  const std::vector<Incident>& opened() const { return opened_; }

 private:
  void Explain(JobLook& look, bool is_over, const SampleShelf& shelf);
  void PostGpus(const JobReport& report);

  const std::string key_;
  const std::string server_;
  Store& store_;
  Outbox& outbox_;
  LiveCauses causes_;
  IncidentBook book_;
  std::vector<Incident> opened_;
  std::vector<SharedPiece> readings_;
  std::vector<SharedPiece> profiles_;
  size_t ranks_posted_ = 0;
  int64_t next_explanation_ns_ = 0;
  int64_t next_post_ns_ = 0;
};

// A clock that never jumps.
int64_t SteadyNowNs();

}  // namespace laggard
