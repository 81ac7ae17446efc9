#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <vector>

#include "model/profile.h"
#include "plugin/cupti/testing/workload.h"
#include "support/command.h"
#include "support/files.h"

namespace laggard::test {

// The total of the stacks that match, each written as its frames' names with ";" between them.
struct GpuTime {
  int64_t ns = 0;
  uint64_t count = 0;
};

// CUDA starts once in a process, so each test runs its job in a child, with the built library
// injected. `environment` holds NAME=value entries, which override the fixture's.
class CudaTest : public testing::Test {
 protected:
  // Expectations hold in `job` too. Returns its standard error.
  std::string RunJob(const std::function<void()>& job,
                     const std::vector<std::string>& environment = {}) const;
  // Runs tests/programs/cuda_job.py until it has a profile.
  CommandResult RunPythonJob(const std::vector<std::string>& environment = {}) const;

  std::vector<Profile> Profiles() const;
  std::vector<std::string> Notes() const;
  GpuTime TimeOf(const testing::Matcher<std::string>& stack) const;

  const TempDir temp_;
  const std::filesystem::path folder_ = temp_.path() / "recording";

 private:
  std::vector<std::string> Environment(const std::vector<std::string>& overrides) const;
};

}  // namespace laggard::test
