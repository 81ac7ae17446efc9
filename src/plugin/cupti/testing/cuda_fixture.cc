#include "plugin/cupti/testing/cuda_fixture.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "recording/reader.h"

namespace laggard::test {
namespace {

constexpr unsigned kLongestJobSeconds = 120;

}  // namespace

std::vector<std::string> CudaTest::Environment(const std::vector<std::string>& overrides) const {
  std::vector<std::string> entries = {
      "CUDA_INJECTION64_PATH=" + BuiltPath("lib/liblaggard-cuda.so").string(),
      "LAGGARD_ENABLE=1",
      "LAGGARD_CUDA_PROFILE=kernels",
      "LAGGARD_DIR=" + folder_.string(),
      "LAGGARD_NODE_DIR=" + temp_.path().string(),
      "RANK=0"};
  for (const std::string& entry : overrides) {
    const std::string name = entry.substr(0, entry.find('=') + 1);
    std::erase_if(entries, [&](const std::string& old) { return old.starts_with(name); });
    entries.push_back(entry);
  }
  return entries;
}

std::string CudaTest::RunJob(const std::function<void()>& job,
                             const std::vector<std::string>& environment) const {
  const std::filesystem::path errors = temp_.Write("errors", "");
  std::vector<std::string> entries = Environment(environment);
  std::fflush(stdout);
  const pid_t child = fork();
  if (child == 0) {
    alarm(kLongestJobSeconds);
    dup2(open(errors.c_str(), O_WRONLY | O_APPEND), STDERR_FILENO);
    for (std::string& entry : entries) putenv(entry.data());
    job();
    std::exit(HasFailure() ? 1 : 0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0) << ReadFile(errors);
  return ReadFile(errors);
}

CommandResult CudaTest::RunPythonJob(const std::vector<std::string>& environment) const {
  const char* other = std::getenv("LAGGARD_TEST_PYTHON");
  return RunCommand(
      {other != nullptr ? other : LAGGARD_PYTHON, SourcePath("tests/programs/cuda_job.py"),
       BuiltPath("tests/libcuda_workload.so")},
      Environment(environment));
}

std::vector<Profile> CudaTest::Profiles() const {
  std::vector<Profile> profiles;
  const OpenedRecordings opened = RecordingFollower(folder_).Poll();
  for (const auto& source : opened.profiles) {
    for (Profile profile; source->Next(profile);) profiles.push_back(profile);
  }
  return profiles;
}

std::vector<std::string> CudaTest::Notes() const {
  std::vector<std::string> notes;
  for (const Profile& profile : Profiles()) {
    notes.insert(notes.end(), profile.notes.begin(), profile.notes.end());
  }
  return notes;
}

GpuTime CudaTest::TimeOf(const testing::Matcher<std::string>& stack) const {
  GpuTime total;
  for (const Profile& profile : Profiles()) {
    for (const StackTime& time : profile.stacks) {
      std::string names;
      for (const uint32_t frame : time.frames) names += profile.frames[frame].name + ";";
      names.pop_back();
      if (stack.Matches(names)) total = {total.ns + time.ns, total.count + time.count};
    }
  }
  return total;
}

}  // namespace laggard::test
