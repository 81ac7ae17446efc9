#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "launch/launch.h"

namespace laggard {

// One of several copies that srun started.
struct SlurmTask {
  int number = 0;
  int count = 0;
};

// Which run this is, and where it records.
struct RunIdentity {
  std::filesystem::path folder;  // absolute, so that the job may change its directory
  std::string job_id;            // empty where communicators must tie several runs together
  std::optional<SlurmTask> task;
  bool has_other_hosts = false;  // each with a run and a folder of its own

  // One copy speaks for all while the job runs.
  bool speaks() const { return !task || task->number == 0; }
};

// Under srun this marks the folder, in a child process, and waits a few seconds for that at most.
RunIdentity IdentifyRun(const LaunchOptions& options);

// True inside the job of another `laggard run`, which has set everything up and will report.
bool IsInsideRun();

}  // namespace laggard
