#pragma once

#include <memory>

#include "server/job_publisher.h"
#include "views/job_data.h"

namespace laggard {

// A job's views come from its snapshot, and from the store for what that does not hold.
std::unique_ptr<JobData> DataOf(std::shared_ptr<const JobSnapshot> snapshot, Store& store,
                                const Outbox& outbox);

// The job as the store has it, without incidents or samples; null if it has no report.
std::shared_ptr<const JobSnapshot> ReadSnapshot(Store& store, const JobEntry& entry);

}  // namespace laggard
