#include "sensors/stacks/tool_process.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <system_error>

#include "base/time.h"
#include "base/unix_clock.h"

namespace laggard::stacks {
namespace {

constexpr size_t kMostOutputBytes = 16 << 20;
constexpr size_t kMostFailureBytes = 200;
constexpr int kStreams = 5;  // input, output, errors, result and lifeline
constexpr size_t kStartStackBytes = 64 << 10;

struct StartPlan {
  std::vector<char*> arguments;
  std::vector<char*> environment;
  std::array<int, kStreams> streams;
  pid_t parent;
  unsigned life_s;
  int error = 0;
};

// Runs in the parent's memory while the parent waits, so it only makes system calls.
int BecomeTool(void* argument) {
  StartPlan& plan = *static_cast<StartPlan*>(argument);
  for (int signal = 1; signal < NSIG; ++signal) std::signal(signal, SIG_DFL);
  setpgid(0, 0);
  // Not SIGKILL: a tracer that dies while it holds a rank's signal takes the signal with it.
  prctl(PR_SET_PDEATHSIG, SIGINT);
  if (getppid() != plan.parent) _exit(1);
  alarm(plan.life_s);
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  for (int& stream : plan.streams) stream = fcntl(stream, F_DUPFD_CLOEXEC, kStreams);
  bool ready = true;
  for (int i = 0; i < kStreams; ++i) ready = ready && dup2(plan.streams[i], i) == i;
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  if (ready) execve(plan.arguments[0], plan.arguments.data(), plan.environment.data());
  plan.error = errno;
  _exit(127);
}

std::vector<char*> Pointers(const std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) pointers[i] = const_cast<char*>(words[i].c_str());
  return pointers;
}

// The job's own variables could load its preloads, or send elfutils to a server for symbols.
std::vector<std::string> ToolEnvironment() {
  std::vector<std::string> entries;
  for (const char* name : {"PATH", "HOME", "LD_LIBRARY_PATH"}) {
    if (const char* value = std::getenv(name)) entries.push_back(fmt::format("{}={}", name, value));
  }
  return entries;
}

std::string Content(const FileDescriptor& file) {
  struct stat status{};
  if (fstat(file.number(), &status) != 0) return "";
  std::string text(std::min<size_t>(status.st_size, kMostOutputBytes), '\0');
  text.resize(std::max<ssize_t>(0, pread(file.number(), text.data(), text.size(), 0)));
  return text;
}

}  // namespace

ToolProcess::ToolProcess(const std::vector<std::string>& command, std::chrono::seconds life)
    : output_(memfd_create("output", MFD_CLOEXEC)),
      errors_(memfd_create("errors", MFD_CLOEXEC)),
      result_(memfd_create("result", MFD_CLOEXEC)) {
  Start(command, life);
}

ToolProcess::~ToolProcess() {
  Kill();
  if (lifeline_ >= 0) close(lifeline_);
}

void ToolProcess::Start(const std::vector<std::string>& command, std::chrono::seconds life) {
  const FileDescriptor nothing(open("/dev/null", O_RDONLY | O_CLOEXEC));
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) {
    start_error_ = errno;
    return;
  }
  lifeline_ = ends[0];
  const FileDescriptor far_end(ends[1]);
  const std::vector<std::string> environment = ToolEnvironment();
  StartPlan plan{Pointers(command),
                 Pointers(environment),
                 {nothing.number(), output_.number(), errors_.number(), result_.number(), ends[1]},
                 getpid(),
                 static_cast<unsigned>(life.count())};
  std::vector<char> stack(kStartStackBytes);
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pid_ = clone(BecomeTool, stack.data() + stack.size(), CLONE_VM | CLONE_VFORK | SIGCHLD, &plan);
  start_error_ = pid_ < 0 ? errno : plan.error;
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

void ToolProcess::Interrupt() {
  interrupted_ = true;
  if (pid_ > 0) kill(pid_, SIGINT);
}

bool ToolProcess::AwaitEnd(Clock::time_point deadline) {
  while (pid_ > 0) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    pollfd closed{lifeline_, 0, 0};
    const int ready = poll(&closed, 1, std::max<int>(0, left.count()));
    if (ready == 0) return false;
    if (ready > 0 || errno != EINTR) Reap();
  }
  return true;
}

void ToolProcess::Kill() {
  if (pid_ <= 0) return;
  killed_ = true;
  Reap();
}

// One that is already exiting keeps its status. The group holds what a wrapper script started.
void ToolProcess::Reap() {
  kill(-pid_, SIGKILL);
  while (waitpid(pid_, &status_, 0) < 0 && errno == EINTR) {
  }
  pid_ = -1;
}

std::string ToolProcess::Result() const { return Content(result_); }
std::string ToolProcess::Output() const { return Content(output_); }

int64_t ToolProcess::ResultTimeNs() const {
  struct stat status{};
  if (fstat(result_.number(), &status) != 0) return UnixNowNs();
  return status.st_mtim.tv_sec * kSecondNs + status.st_mtim.tv_nsec;
}

std::string ToolProcess::Failure() const {
  if (start_error_ != 0) {
    return "it could not be started: " + std::generic_category().message(start_error_);
  }
  if (WIFSIGNALED(status_)) {
    if (interrupted_ && WTERMSIG(status_) == SIGINT) return "";
    if (killed_ || WTERMSIG(status_) == SIGALRM) return "it did not end in time";
    return fmt::format("it was killed by signal {}", WTERMSIG(status_));
  }
  if (WEXITSTATUS(status_) == 0) return "";
  std::string words = Content(errors_);
  words.erase(0, words.find_first_not_of(" \n"));
  if (words.starts_with("Error: ")) words.erase(0, words.find(' ') + 1);
  words.resize(std::min({words.size(), words.find('\n'), kMostFailureBytes}));
  while (words.ends_with('.')) words.pop_back();
  return words.empty() ? fmt::format("it exited with {}", WEXITSTATUS(status_)) : words;
}

}  // namespace laggard::stacks
