#include "plugin/background.h"

#include <pthread.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <thread>

namespace laggard::plugin {
namespace {

// A new thread inherits the mask, so there is no moment at which it could take a signal.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;

 private:
  sigset_t before_ = {};
};

iovec Piece(std::string_view text) { return {const_cast<char*>(text.data()), text.size()}; }

void PrintLine(std::string_view head, std::string_view tail) {
  const std::array pieces = {Piece("laggard: "), Piece(head), Piece(tail), Piece("\n")};
  [[maybe_unused]] const ssize_t written = writev(STDERR_FILENO, pieces.data(), pieces.size());
}

}  // namespace

void StartBackgroundThread(const char* name, std::function<void()> body) {
  const SignalsBlocked blocked;
  std::thread([name, body = std::move(body)] {
    pthread_setname_np(pthread_self(), name);
    try {
      body();
    } catch (const std::exception& error) {
      PrintFailure(error);
    }
  }).detach();
}

void PrintWarning(std::string_view text) noexcept { PrintLine(text, ""); }

void PrintFailure(const std::exception& error) noexcept {
  PrintLine("recording failed, and the job runs on: ", error.what());
}

}  // namespace laggard::plugin
