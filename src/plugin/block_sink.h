#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <mutex>
#include <string>
#include <vector>

#include "config/options.h"
#include "model/block.h"
#include "plugin/announcer.h"
#include "recording/writer.h"

namespace laggard::plugin {

// Writes blocks on a thread of its own, the only one that touches a file. If that falls behind,
// the oldest operations are dropped and counted. Never destroyed. Thread-safe.
class BlockSink {
 public:
  BlockSink(const Options& options, Process process);
  ~BlockSink() = delete;

  // Neither waits for I/O. A warning is printed when the next block is written.
  void Add(Block block, bool mark_end = false);
  void Warn(std::string text);

  // Gives up after a second, and at once while the write that it last gave up on is still stuck.
  void WaitUntilWritten();

 private:
  struct Item {
    Block block;
    bool mark_end = false;
  };

  void Run();
  void DropOldest();
  void Write(Item& item, uint64_t dropped);
  void ReportLoss(const std::string& cause);

  // Only the thread uses these.
  const std::string folder_;
  Announcer announcer_;
  RecordingWriter writer_;
  uint64_t dropped_seen_ = 0;
  uint64_t io_bytes_ = 0;
  bool gap_ = false;
  bool loss_reported_ = false;

  std::mutex mutex_;  // never held during I/O
  std::condition_variable changed_;
  std::deque<Item> queue_;
  std::vector<std::string> warnings_;
  size_t queued_operations_ = 0;
  uint64_t dropped_ = 0;
  bool writing_ = false;
  bool stuck_ = false;
};

}  // namespace laggard::plugin
