#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>

namespace laggard {

// Threads that may be stuck in a file system, and so are never joined. Each must own what it uses.
// They take no signals, and an exception ends only the thread that threw it.
class LooseThreads {
 public:
  // Does nothing if the system has no more threads.
  void Start(std::function<void()> body);
  // Returns false if some still run at `deadline`.
  bool AwaitAll(std::chrono::steady_clock::time_point deadline);

 private:
  struct Running {
    std::mutex mutex;
    std::condition_variable fell;
    int count = 0;
  };

  std::shared_ptr<Running> running_ = std::make_shared<Running>();
};

}  // namespace laggard
