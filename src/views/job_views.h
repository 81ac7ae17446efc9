#pragma once

#include <map>
#include <stdexcept>
#include <string>
#include <string_view>

#include "views/job_data.h"

namespace laggard {

// There is no such route, finding or profile. The message is for the user.
class NoSuchView : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

using ViewQuery = std::map<std::string, std::string>;  // decoded

// The JSON of web/src/api/job.ts. `route` is what follows the job's key: "", "layout", "charts",
// "findings/3", "readings", "flame" or "fabric". A bad query throws std::invalid_argument.
std::string JobView(JobData& job, std::string_view route, const ViewQuery& query);

// All of an entry that a report shows. Of the identity that is the id; the state is kEnded.
// The GPU-hours lost include those of hangs.
JobEntry EntryOf(const JobReport& report);
// One JSON object.
std::string EntryJson(const JobEntry& entry);

}  // namespace laggard
