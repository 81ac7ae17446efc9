#pragma once

#include <string>

#include "model/fleet.h"

namespace laggard {

// Makes a folder for this user alone, unless it is there. Returns false, with errno set, if it
// cannot, or if what is there is a link or another user's.
bool MakeOwnFolder(const std::string& path);

// This user's part of a node's spool, in which jobs record for an agent.
class UserSpool {
 public:
  explicit UserSpool(const std::string& spool);

  const std::string& folder() const { return folder_; }
  std::string jobs() const { return folder_ + "/jobs"; }      // a folder for each job
  std::string labels() const { return folder_ + "/labels"; }  // a file of the same name for each
  // The node folder under a site's agent. Slurm may give a job a /dev/shm of its own.
  std::string node() const { return folder_ + "/node"; }

  // Keeps the job's labels for an agent that comes after its end, and returns the folder in which
  // it is to record. Throws std::system_error.
  std::string Admit(const JobIdentity& job) const;
  // The name, partition and array id of the job with the folder `name`, where they are known.
  JobIdentity LabelsOf(const std::string& name) const;

 private:
  std::string folder_;
};

}  // namespace laggard
