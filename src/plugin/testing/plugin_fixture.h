#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "base/time.h"
#include "model/block.h"
#include "plugin/testing/fake_nccl.h"
#include "plugin/testing/fake_system.h"
#include "support/files.h"

namespace laggard::test {

// One process's whole recording.
struct Recorded : Block {
  Process process;
  std::vector<SignOfLife> lives;
};

// In the order of their global ranks.
std::vector<Recorded> ReadRecordings(const std::filesystem::path& folder);

struct RankSetup {
  std::vector<std::string> environment;  // NAME=value; the plugin is on unless this says otherwise
  int abi = 6;
  bool real_clock = false;
  int exit_code = 0;  // 128 + N after signal N
};

// The plugin starts once in a process, so each test runs the built library in children.
class PluginTest : public testing::Test {
 protected:
  // Runs `body` in a child, which then exits. Expectations hold there too. Returns its standard
  // error.
  std::string RunRank(const std::function<void(FakeNccl&)>& body, const RankSetup& setup = {});

  // The recording of the only process.
  Recorded Read() const;

  const TempDir temp_;
  const std::filesystem::path folder_ = temp_.path() / "not/yet/made";
};

std::string PluginPath();

// Loads libcuda, NVML and NCCL, and makes `device` current.
void UseFakeGpu(int device);

// The GPU runs the task now, for `duration_ns`, and is then idle for 10 us.
void RunKernel(FakeNccl& nccl, NcclTask task, int64_t duration_ns = 100 * kMicrosecondNs);

inline int64_t DurationNs(const Operation& operation) {
  return operation.end_ns - operation.start_ns;
}

MATCHER_P(IsTimed, duration_ns, "") {
  *result_listener << Name(arg.timing) << ", " << DurationNs(arg) << " ns";
  return arg.timing == Timing::kTrusted && DurationNs(arg) == duration_ns;
}

MATCHER_P(HasTiming, timing, "") {
  *result_listener << Name(arg.timing);
  return arg.timing == timing;
}

}  // namespace laggard::test
