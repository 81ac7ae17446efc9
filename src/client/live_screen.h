#pragma once

#include <chrono>
#include <string>

namespace laggard {

// Takes over the terminal on standard output, and gives it back when it is destroyed or a signal
// ends the process. There can be only one.
class LiveScreen {
 public:
  LiveScreen();
  ~LiveScreen();
  LiveScreen(const LiveScreen&) = delete;
  LiveScreen& operator=(const LiveScreen&) = delete;

  // Shows what fits of `frame` for this long. False if the user asks to leave.
  bool Show(const std::string& frame, std::chrono::milliseconds duration);

 private:
  bool reads_keys_ = false;
};

}  // namespace laggard
