#include "sensors/stacks/unwind/stopped_thread.h"

#include <sys/ptrace.h>
#include <sys/wait.h>

#include <cerrno>
#include <cstdint>

namespace laggard::stacks {

StoppedThread::StoppedThread(pid_t id) : id_(id) {
  siginfo_t stop{};
  // Without WNOWAIT, waiting would clear the thread's signal, and only a live tracer could put it
  // back.
  if (ptrace(PTRACE_SEIZE, id, nullptr, nullptr) != 0 ||
      ptrace(PTRACE_INTERRUPT, id, nullptr, nullptr) != 0 ||
      waitid(P_PID, id, &stop, WSTOPPED | WEXITED | WNOWAIT | __WALL) != 0) {
    error_ = errno;
  } else if (stop.si_code != CLD_TRAPPED && stop.si_code != CLD_STOPPED) {
    // Its parent hears of its end only after its tracer has.
    waitid(P_PID, id, &stop, WEXITED | __WALL);
    error_ = ESRCH;
  } else if (stop.si_status >> 8 != PTRACE_EVENT_STOP) {
    signal_ = stop.si_status;
  }
}

StoppedThread::~StoppedThread() {
  if (error_ == 0) ptrace(PTRACE_DETACH, id_, nullptr, intptr_t{signal_});
}

}  // namespace laggard::stacks
