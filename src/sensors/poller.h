#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace laggard::sensors {

using Deadline = std::chrono::steady_clock::time_point;

// A thread for calls that may never return. It is never joined, so a job must own all that it uses.
class Worker {
 public:
  Worker();
  ~Worker();
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  // Only while it is idle. Throws std::system_error if no thread can be made.
  void Start(std::function<void()> job);
  // True if it is idle.
  bool WaitUntil(Deadline deadline) const;
  // Of the last job, or of this one so far.
  int64_t job_ns() const;

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
  bool has_thread_ = false;
};

// Asks a driver once a round. While a query is stuck no other is started, and none is waited for.
template <typename Answer>
class Poller {
 public:
  struct Outcome {
    std::vector<Answer> answers;  // one that was too late for its own round comes first
    int64_t query_ns = 0;
  };

  bool is_idle() const { return worker_.WaitUntil({}); }
  // True from a round's `Start` until a `Finish` has given its answer.
  bool is_behind() const { return answer_ != nullptr; }

  void Start(int64_t now_ns, std::function<Answer()> query) {
    if (!is_idle()) return;
    Collect();
    auto answer = std::make_shared<std::optional<Answer>>();
    worker_.Start([answer, query = std::move(query)] { *answer = query(); });
    answer_ = std::move(answer);
    started_ns_ = now_ns;
  }

  Outcome Finish(int64_t now_ns, Deadline deadline) {
    if (worker_.WaitUntil(std::exchange(was_waited_for_, true) ? Deadline() : deadline)) {
      Collect();
    } else {
      outcome_.query_ns = std::max({outcome_.query_ns, worker_.job_ns(), now_ns - started_ns_});
    }
    return std::exchange(outcome_, {});
  }

 private:
  void Collect() {
    was_waited_for_ = false;
    if (!answer_) return;
    if (*answer_) outcome_.answers.push_back(std::move(**answer_));
    outcome_.query_ns = std::max(outcome_.query_ns, worker_.job_ns());
    answer_.reset();
  }

  Worker worker_;
  std::shared_ptr<std::optional<Answer>> answer_;
  Outcome outcome_;
  int64_t started_ns_ = 0;
  bool was_waited_for_ = false;
};

}  // namespace laggard::sensors
