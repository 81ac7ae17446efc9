#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "analysis/hang_job.h"

namespace laggard {

// One collective, or one Send with its Recv, that some rank has not finished. Ranks are places in
// ConnectedRanks::ranks.
struct Meeting {
  struct Holder {
    size_t rank = 0;
    Operation operation;
    bool inside = false;  // otherwise the operation is queued behind other work
  };

  const ConnectedRanks::Group* group = nullptr;
  std::vector<Holder> holders;      // they have issued it and not finished it
  std::vector<size_t> absent;       // they never issued it
  size_t passed = 0;                // ranks that finished it
  size_t unseen = 0;                // ranks whose recording is missing, or stopped long before
  bool from_other_moments = false;  // some member's dump is older than the others'
};

// A rank's unfinished operation.
struct Wait {
  size_t meeting = 0;
  Operation operation;
  bool inside = false;
  int64_t since_ns = 0;  // on the rank's host
  int64_t waited_ns = 0;
  bool abandoned = false;  // the communicator has ended on this rank
};

struct RankWaits {
  std::vector<Wait> waits;   // in order of issue
  int64_t idle_ns = 0;       // from its last progress to its last sign of life
  bool sees_starts = false;  // the input says which operations the GPU has begun
};

struct Waits {
  std::vector<Meeting> meetings;
  std::vector<RankWaits> ranks;
};

// Lists what each rank has left unfinished, and where the other ranks stand on each of those.
Waits FindWaits(const ConnectedRanks& job);

}  // namespace laggard
