#include "agent/ending_signals.h"

#include <sys/signalfd.h>

#include <csignal>
#include <initializer_list>

namespace laggard {

int OpenEndingSignals(bool is_in_job) {
  for (const int signal : {SIGPIPE, SIGXFSZ, SIGUSR1, SIGUSR2}) std::signal(signal, SIG_IGN);
  std::signal(SIGCHLD, SIG_DFL);
  sigset_t ending;
  sigemptyset(&ending);
  sigaddset(&ending, SIGTERM);
  sigaddset(&ending, SIGINT);
  if (is_in_job) std::signal(SIGHUP, SIG_IGN);
  sigprocmask(SIG_BLOCK, &ending, nullptr);
  return signalfd(-1, &ending, SFD_CLOEXEC | SFD_NONBLOCK);
}

}  // namespace laggard
