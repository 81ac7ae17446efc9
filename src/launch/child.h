#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <optional>

namespace laggard {

// A process that does what may block or crash, so that the job's supervisor never has to. It is
// killed with this object, or with its parent, and never waited for: it may be stuck in a file
// system.
class Child {
 public:
  // Runs `body` with its end of a socket to the parent. If no process can be made, the child counts
  // as one that has ended.
  explicit Child(const std::function<void(int socket)>& body);
  ~Child();
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  int socket() const { return socket_; }
  bool HasEnded();
  std::chrono::nanoseconds CpuTime() const;

 private:
  pid_t pid_ = -1;
  int socket_ = -1;
};

// Neither blocks beyond its limit, nor raises a signal.
void SendNumber(int socket, int number);
std::optional<int> ReceiveNumber(int socket, std::chrono::milliseconds limit);

// Has this process killed when `parent` ends.
void DieWithParent(pid_t parent);

}  // namespace laggard
