#pragma once

#include <sys/types.h>

namespace laggard::stacks {

// Holds one thread of another process still. However this process ends, the thread runs on and
// gets its signals: none is sent to stop it, and none is taken from it.
class StoppedThread {
 public:
  // Waits for the thread to stop, unless a signal handler of this process interrupts that.
  explicit StoppedThread(pid_t id);
  ~StoppedThread();
  StoppedThread(const StoppedThread&) = delete;
  StoppedThread& operator=(const StoppedThread&) = delete;

  // 0 if it is stopped. After EINTR the thread may yet stop, so this process must exit soon.
  int error() const { return error_; }

 private:
  pid_t id_;
  int error_ = 0;
  int signal_ = 0;  // that it was about to get
};

}  // namespace laggard::stacks
