#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "analysis/hang_job.h"

namespace laggard {

// An operation, and the communicator that it is on.
struct PlacedOperation {
  const ConnectedRanks::Group* group = nullptr;
  Operation operation;
};

// A rank at which waiting ends: others wait for it, and it waits for no one outside its fault.
struct HangOrigin {
  // The most telling come first.
  enum class State : uint8_t {
    kDiffers,      // it issued `own` where the others issued `awaited`
    kSilent,       // its signs of life have stopped
    kExited,       // it ended in good order
    kLeft,         // it destroyed the communicator and lives on
    kNeverIssued,  // it is alive, and idle as far as can be seen
    kBusy,         // it is alive and working
    kNotStarted,   // it issued the operation, and its GPU never began it
    kLagging,      // it has not finished `own`, which its peers have
    kInside,       // it is in `own` with all of its peers
  };

  size_t rank = 0;  // a place in ConnectedRanks::ranks
  State state = State::kNeverIssued;
  PlacedOperation awaited;  // as the ranks that wait issued it
  std::optional<PlacedOperation> own;
  IdleUsage usage;
};

struct Hang {
  std::vector<HangOrigin> origins;  // by state; empty if waiting ends at ranks with no recording
  std::vector<size_t> victims;
  std::vector<size_t> indirect_victims;          // the victims that wait only for other victims
  std::optional<PlacedOperation> awaits_unseen;  // an operation that needs a rank with no recording
  std::optional<int64_t> start_ns;
  std::optional<int64_t> waited_ns;  // empty for dumps
  IdleUsage victim_usage;            // the median
  bool ended_at_once = false;        // the job gave up or exited before it had waited long
  bool ran_on = false;               // a mismatch that did not stop the job
  bool no_majority = false;          // of a mismatch: it cannot be told which side is wrong
};

// Follows the waits that have lasted too long to where they end. `now_ns` is given while the job
// runs.
std::optional<Hang> TraceHang(const ConnectedRanks& job, std::optional<int64_t> now_ns);

// Finds ranks that called another function than their peers, in a job that went on all the same.
std::optional<Hang> FindPastMismatch(const ConnectedRanks& job);

// Of the ranks that each gave one of `values`, those outside the one largest agreeing set; all of
// them if there is no such set.
std::vector<size_t> Dissenters(const std::vector<uint64_t>& values);

}  // namespace laggard
