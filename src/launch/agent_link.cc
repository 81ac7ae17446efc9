#include "launch/agent_link.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <thread>

#include "agent/agent.h"
#include "sensors/kernel_file.h"

namespace laggard {
namespace {

using namespace std::chrono_literals;

constexpr auto kLongestWait = 7s;

[[noreturn]] void BecomeAgent(const std::filesystem::path& program, const std::string& folder) {
  const int nothing = open("/dev/null", O_RDWR);
  for (int stream = 0; stream <= STDERR_FILENO; ++stream) dup2(nothing, stream);
  for (const int64_t number : sensors::ListNumbers("/proc/self/fd")) {
    if (number > STDERR_FILENO) close(static_cast<int>(number));
  }
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  execl(program.c_str(), program.c_str(), "agent", "--with-runs", "--dir", folder.c_str(), nullptr);
  _exit(1);
}

// The agent must outlive this process, and the signals that its terminal and its group get.
void StartAgent(const std::filesystem::path& program, const std::string& folder) {
  const pid_t go_between = fork();
  if (go_between == 0) {
    setsid();
    if (fork() == 0) BecomeAgent(program, folder);
    _exit(0);
  }
  if (go_between > 0) waitpid(go_between, nullptr, 0);
}

}  // namespace

// The marker comes first: an agent that is about to end then either sees it or is not seen.
AgentLink::AgentLink(const std::filesystem::path& program, const std::filesystem::path& run_folder,
                     const std::filesystem::path& served_folder)
    : node_folder_(NodeFolder(ReadOptions())),
      run_folder_(CanonicalFolder(run_folder)),
      marker_(node_folder_, {MarkerKind::kRun, run_folder_}) {
  if (!IsServed()) StartAgent(program, CanonicalFolder(served_folder));
}

bool AgentLink::IsServed() const {
  return AgentFor(run_folder_, ReadMarkers(node_folder_, &marker_, MarkerKind::kAgent)) != nullptr;
}

void AgentLink::AwaitLastSample() {
  if (!marker_.ChangeKind(MarkerKind::kEndedRun)) return;
  const auto deadline = std::chrono::steady_clock::now() + kLongestWait;
  while (marker_.IsInPlace() && IsServed() && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(10ms);
  }
}

}  // namespace laggard
