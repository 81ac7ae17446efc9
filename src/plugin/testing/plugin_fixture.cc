#include "plugin/testing/plugin_fixture.h"

#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>

#include "recording/reader.h"

namespace laggard::test {
namespace {

constexpr unsigned kDeadlockSeconds = 120;

template <typename Item>
void Append(std::vector<Item>& all, const std::vector<Item>& more) {
  all.insert(all.end(), more.begin(), more.end());
}

Recorded ReadAll(BlockSource& source) {
  Recorded whole;
  whole.process = source.process();
  for (Block block; source.Next(block, 4096);) {
    Append(whole.communicators, block.communicators);
    Append(whole.clocks, block.clocks);
    Append(whole.operations, block.operations);
    Append(whole.ended, block.ended);
    Append(whole.network_sends, block.network_sends);
    Append(whole.notes, block.notes);
    whole.complete_up_to = block.complete_up_to;
    if (block.life) whole.life = whole.lives.emplace_back(*block.life);
  }
  std::ranges::sort(whole.operations, {}, &Operation::issue_order);
  return whole;
}

[[noreturn]] void BeRank(const std::function<void(FakeNccl&)>& body, const RankSetup& setup,
                         const std::filesystem::path& folder) {
  alarm(kDeadlockSeconds);
  clearenv();
  setenv("LAGGARD_ENABLE", "1", 1);
  setenv("LAGGARD_DIR", folder.c_str(), 1);
  for (const std::string& entry : setup.environment) {
    const size_t equals = entry.find('=');
    setenv(entry.substr(0, equals).c_str(), entry.substr(equals + 1).c_str(), 1);
  }
  if (!setup.real_clock) TakeOverClock();
  try {
    FakeNccl nccl(PluginPath(), setup.abi);
    body(nccl);
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
  }
  std::exit(testing::Test::HasFailure() ? 1 : 0);
}

}  // namespace

std::vector<Recorded> ReadRecordings(const std::filesystem::path& folder) {
  std::vector<std::string> paths;
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(folder, absent)) {
    paths.push_back(entry.path());
  }
  const OpenedRecordings opened = OpenRecordings(paths);
  std::vector<Recorded> all;
  all.reserve(opened.sources.size());
  for (const auto& source : opened.sources) all.push_back(ReadAll(*source));
  std::ranges::sort(all, {}, [](const Recorded& one) { return one.process.global_rank; });
  return all;
}

std::string PluginTest::RunRank(const std::function<void(FakeNccl&)>& body,
                                const RankSetup& setup) {
  std::array<int, 2> pipe_ends{};
  if (pipe(pipe_ends.data()) != 0) throw std::runtime_error("cannot make a pipe");
  std::fflush(stdout);
  const pid_t child = fork();
  if (child < 0) throw std::runtime_error("cannot fork");
  if (child == 0) {
    dup2(pipe_ends[1], STDERR_FILENO);
    BeRank(body, setup, folder_);
  }
  close(pipe_ends[1]);
  std::string err;
  std::array<char, 4096> buffer{};
  for (ssize_t size = 0; (size = read(pipe_ends[0], buffer.data(), buffer.size())) > 0;) {
    err.append(buffer.data(), size);
  }
  close(pipe_ends[0]);
  int status = 0;
  waitpid(child, &status, 0);
  EXPECT_EQ(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), setup.exit_code)
      << err;
  return err;
}

Recorded PluginTest::Read() const {
  std::vector<Recorded> all = ReadRecordings(folder_);
  if (all.size() != 1) throw std::runtime_error(std::to_string(all.size()) + " recordings");
  return std::move(all.front());
}

std::string PluginPath() { return BuiltPath("lib/libnccl-profiler-laggard.so"); }

void UseFakeGpu(int device) {
  for (const std::string name : {"libcuda.so.1", "libnvidia-ml.so.1", "libnccl.so.2"}) {
    void* library = dlopen(BuiltPath("tests/fake-nvidia/" + name).c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) throw std::runtime_error(dlerror());
    reinterpret_cast<int (*)(int)>(dlsym(library, "cudaSetDevice"))(device);
  }
}

void RunKernel(FakeNccl& nccl, NcclTask task, int64_t duration_ns) {
  nccl.Start(task, GpuNowNs());
  Advance(duration_ns);
  nccl.End(task, GpuNowNs());
  Advance(10 * kMicrosecondNs);
}

}  // namespace laggard::test
