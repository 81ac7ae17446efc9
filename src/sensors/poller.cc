#include "sensors/poller.h"

#include <condition_variable>
#include <mutex>
#include <thread>

namespace laggard::sensors {

using Clock = std::chrono::steady_clock;

struct Worker::Shared {
  void Run() {
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait(lock, [&] { return job || abandoned; });
      if (!job) return;
      began = Clock::now();
      {
        const std::function<void()> taken = std::exchange(job, nullptr);
        lock.unlock();
        try {
          taken();
        } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it gives no answer
        }
      }
      lock.lock();
      ended = Clock::now();
      busy = false;
      changed.notify_all();
    }
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::function<void()> job;
  Clock::time_point began;
  Clock::time_point ended;
  bool busy = false;
  bool abandoned = false;
};

Worker::Worker() : shared_(std::make_shared<Shared>()) {}

Worker::~Worker() {
  const std::scoped_lock lock(shared_->mutex);
  shared_->abandoned = true;
  shared_->changed.notify_all();
}

void Worker::Start(std::function<void()> job) {
  if (!has_thread_) std::thread([shared = shared_] { shared->Run(); }).detach();
  has_thread_ = true;
  {
    const std::scoped_lock lock(shared_->mutex);
    shared_->job = std::move(job);
    shared_->busy = true;
    shared_->began = Clock::now();
  }
  shared_->changed.notify_all();
}

bool Worker::WaitUntil(Deadline deadline) const {
  std::unique_lock lock(shared_->mutex);
  if (deadline == Deadline()) return !shared_->busy;
  return shared_->changed.wait_until(lock, deadline, [&] { return !shared_->busy; });
}

int64_t Worker::job_ns() const {
  const std::scoped_lock lock(shared_->mutex);
  const Clock::time_point end = shared_->busy ? Clock::now() : shared_->ended;
  return std::chrono::nanoseconds(end - shared_->began).count();
}

}  // namespace laggard::sensors
