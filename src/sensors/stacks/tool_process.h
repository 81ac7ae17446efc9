#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "base/file_descriptor.h"

namespace laggard::stacks {

// Where a tool writes to have its output read apart from its chatter.
inline constexpr const char* kToolResultPath = "/proc/self/fd/3";

// A sampler, run with no shell, in a process group of its own and a nearly empty environment. It
// is interrupted when the thread that started it ends, and dies at the end of its `life` even if
// nothing is left to kill it. All calls must come from that thread.
class ToolProcess {
 public:
  using Clock = std::chrono::steady_clock;

  ToolProcess(const std::vector<std::string>& command, std::chrono::seconds life);
  // Kills it if need be.
  ~ToolProcess();
  ToolProcess(const ToolProcess&) = delete;
  ToolProcess& operator=(const ToolProcess&) = delete;

  // Asks it to write what it has, and end.
  void Interrupt();
  // Returns false if it is still running at `deadline`.
  bool AwaitEnd(Clock::time_point deadline);
  void Kill();

  // These are for after its end.
  std::string Result() const;  // what it wrote to kToolResultPath
  int64_t ResultTimeNs() const;
  std::string Output() const;
  // Why it failed, in a few words of its own if it had any. Empty if it did not, or was only
  // interrupted before it had begun.
  std::string Failure() const;

 private:
  void Start(const std::vector<std::string>& command, std::chrono::seconds life);
  void Reap();

  FileDescriptor output_;
  FileDescriptor errors_;
  FileDescriptor result_;
  int lifeline_ = -1;  // a pipe that closes as it ends
  pid_t pid_ = -1;
  int start_error_ = 0;
  int status_ = 0;
  bool interrupted_ = false;
  bool killed_ = false;
};

}  // namespace laggard::stacks
