#include "launch/child.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <iostream>

#include "launch/say.h"

namespace laggard {

Child::Child(const std::function<void(int socket)>& body) {
  std::array<int, 2> sockets{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets.data()) != 0) return;
  const pid_t parent = getpid();
  pid_ = fork();
  if (pid_ == 0) {
    DieWithParent(parent);
    close(sockets[0]);
    try {
      body(sockets[1]);
    } catch (const std::exception& error) {
      Say(error.what());
    }
    std::cout.flush();
    std::fflush(nullptr);
    _exit(0);
  }
  close(sockets[1]);
  socket_ = sockets[0];
}

Child::~Child() {
  if (!HasEnded()) kill(pid_, SIGKILL);
  if (socket_ >= 0) close(socket_);
}

bool Child::HasEnded() {
  if (pid_ > 0 && waitpid(pid_, nullptr, WNOHANG) != 0) pid_ = -1;
  return pid_ <= 0;
}

std::chrono::nanoseconds Child::CpuTime() const {
  clockid_t clock = 0;
  timespec time{};
  if (pid_ > 0 && clock_getcpuclockid(pid_, &clock) == 0) clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

void SendNumber(int socket, int number) {
  send(socket, &number, sizeof number, MSG_DONTWAIT | MSG_NOSIGNAL);
}

std::optional<int> ReceiveNumber(int socket, std::chrono::milliseconds limit) {
  pollfd readable{socket, POLLIN, 0};
  int number = 0;
  if (socket < 0 || poll(&readable, 1, static_cast<int>(limit.count())) != 1 ||
      recv(socket, &number, sizeof number, MSG_DONTWAIT) != sizeof number) {
    return std::nullopt;
  }
  return number;
}

void DieWithParent(pid_t parent) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) raise(SIGKILL);
}

}  // namespace laggard
