#pragma once

#include <filesystem>
#include <string>

#include "config/node_folder.h"

namespace laggard {

// A run's tie to the agent that samples it. While this lives, an agent that a run started goes on.
class AgentLink {
 public:
  // Unless an agent serves `run_folder`, it starts `program agent` for `served_folder`, in a
  // session of its own and with none of this process's files. Throws std::system_error if the node
  // folder cannot be used. Call it before starting any thread.
  AgentLink(const std::filesystem::path& program, const std::filesystem::path& run_folder,
            const std::filesystem::path& served_folder);

  // Says that the job has ended, and waits a few seconds at most for the agent's last writes.
  void AwaitLastSample();

 private:
  bool IsServed() const;

  std::string node_folder_;
  std::string run_folder_;
  OwnMarker marker_;
};

}  // namespace laggard
