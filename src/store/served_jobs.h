#pragma once

#include <string>
#include <vector>

#include "diagnosis/gpu_history.h"
#include "store/store.h"

// What the functions of diagnosis/gpu_history.h need of a store, from its latest 10,000 jobs and
// incidents that bear on the question. A `user` that is not empty leaves only that user's jobs.
namespace laggard {

std::vector<ServedJob> JobsForOffenders(Store& store, const std::string& user = "");
std::vector<ServedJob> JobsForGpu(Store& store, const std::string& uuid,
                                  const std::string& user = "");
std::vector<ServedJob> JobsForHost(Store& store, const std::string& host,
                                   const std::string& user = "");
// For FollowTheGpu on an incident of `own`, neither of which need be stored yet.
std::vector<ServedJob> JobsToFollow(Store& store, const JobEntry& own, const Incident& incident);

}  // namespace laggard
