#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "recording/shipment.h"
#include "server/journal.h"

namespace laggard {

// How far a reader of a job's journal has come, in it and in each recording.
struct JournalPlace {
  struct Recording {
    recording::RecordingKind kind = {};
    recording::Position position;
    bool closed = false;
  };

  uint64_t offset = 0;
  JobIdentity job;
  std::unordered_map<uint64_t, Recording> recordings;
  bool thinned = false;

  // Those that record operations.
  size_t processes() const;
  bool AllProcessesHaveLeft() const;  // false while there are none

  // Moves past one record, but for `offset`.
  void Pass(const recording::Shipment& shipment);
};

// Takes one job's shipments into its journal, each byte once, and acknowledges what is on disk.
// Thread-safe.
class JobIntake {
 public:
  // Reads the journal from `place` on. `now_ns` is on a steady clock, here and below.
  JobIntake(const std::filesystem::path& folder, JournalPlace place, int64_t now_ns);

  // Throws std::system_error if the journal takes nothing. With `has_room` false it only answers.
  std::vector<recording::Standing> Receive(recording::Shipment shipment, bool has_room,
                                           int64_t now_ns);
  // Call it from one thread. After a failure, which it throws, agents send the rest again.
  void Sync(int64_t now_ns);

  // Only these recordings are refused from now on, so that their agents hold what follows.
  void Pause(const std::vector<uint64_t>& recording_ids);
  // The open recordings of operations that no agent has named since then.
  std::vector<uint64_t> UnheardSince(int64_t since_ns) const;
  int64_t last_heard_ns() const;

  // Has agents send all that they hold of operations again, and returns the place that follows.
  JournalPlace ForgetOperations();

  JobIdentity job() const;
  uint64_t durable_end() const;
  // When what lies at `offset` became durable, if it has. Times of earlier offsets are forgotten.
  std::optional<int64_t> DurableSince(uint64_t offset);
  Journal& journal() { return *journal_; }

 private:
  struct Mark {
    recording::Position position;
    bool closed = false;
  };
  struct Recording {
    recording::RecordingKind kind = {};
    Mark received;
    Mark durable;
    int64_t heard_ns = 0;
    bool paused = false;
  };

  mutable std::mutex mutex_;
  std::optional<Journal> journal_;
  JobIdentity journalled_job_;
  std::unordered_map<uint64_t, Recording> recordings_;
  std::vector<std::pair<Recording*, Mark>> unsynced_;
  std::deque<std::pair<uint64_t, int64_t>> syncs_;  // the journal's end, and the time
  uint64_t durable_end_ = 0;
  uint64_t generation_ = 0;  // counts the calls of ForgetOperations
  int64_t last_heard_ns_ = 0;
};

}  // namespace laggard
