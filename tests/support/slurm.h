#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>
#include <string>
#include <vector>

#include "support/command.h"
#include "support/files.h"

namespace laggard::test {

// Slurm's daemons listen on every address, so the cluster has a network of its own.
inline CommandResult RunBesideSlurm(const std::vector<std::string>& command) {
  std::vector<std::string> words = {"unshare",
                                    "--net",
                                    "--pid",
                                    "--fork",
                                    "--kill-child",
                                    "--mount-proc",
                                    SourcePath("tests/support/slurm_cluster.sh")};
  if (geteuid() != 0) words.insert(words.begin(), {"sudo", "-n"});
  words.insert(words.end(), command.begin(), command.end());
  return RunCommand(words);
}

// In CI, the lack of it is a failure too.
inline bool HasSlurm() {
  const char* ci = std::getenv("CI");
  const bool is_ci = ci != nullptr && std::string(ci) == "true";
  const bool has_it = (is_ci || geteuid() == 0) && RunBesideSlurm({"--check"}).exit_code == 0;
  EXPECT_TRUE(has_it || !is_ci) << "CI needs Slurm, munge and the right to make namespaces";
  return has_it;
}

}  // namespace laggard::test
