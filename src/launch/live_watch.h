#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "diagnosis/hang_watch.h"
#include "recording/reader.h"

namespace laggard {

// Follows a folder while a job records into it, and words what is to be said of hangs: each is
// announced once, and withdrawn if the job moves on. The text is empty when there is no news.
class LiveWatch {
 public:
  explicit LiveWatch(std::string folder) : follower_(std::move(folder)) {}

  // A hang is announced when two looks in a row find it.
  std::string Look(int64_t now_ns);
  // The last look, once the job has ended.
  std::string Conclude();

  // True after `Conclude` if the recordings end in a wait that never lasted enough to be announced.
  bool ends_in_short_wait() const { return ends_in_short_wait_; }

 private:
  struct Followed {
    std::unique_ptr<BlockSource> source;
    uint64_t operations_issued = 0;
  };

  // Returns how many operations the job has issued.
  uint64_t ReadOn();

  RecordingFollower follower_;
  std::vector<Followed> followed_;
  HangWatch watch_;
  std::optional<std::vector<RankIdentity>> suspects_;
  std::optional<uint64_t> issued_when_announced_;
  bool ends_in_short_wait_ = false;
};

}  // namespace laggard
