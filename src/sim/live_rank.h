#pragma once

#include <pthread.h>

#include <atomic>
#include <cstdint>
#include <string>

#include "sim/job_spec.h"

namespace laggard::sim {

// Where the processes of a live job meet. It lies in shared memory, so make it before forking.
class Rendezvous {
 public:
  explicit Rendezvous(int ranks);
  ~Rendezvous();
  Rendezvous(const Rendezvous&) = delete;
  Rendezvous& operator=(const Rendezvous&) = delete;

  // Waits for all ranks, and returns the greatest value that any has ever brought.
  int64_t Greatest(int64_t value);

 private:
  struct Shared {
    pthread_barrier_t barrier;
    std::atomic<int64_t> greatest;
  };
  Shared* shared_;
};

// Plays one rank of a modelled job into a plugin, in real time.
//
// GPU stamps come from the model. A kernel cannot start before it is enqueued, so when this
// machine's scheduler makes a rank enqueue late, that step is put off on all ranks alike. A busy
// machine therefore makes the job slower and no rank later than another.
void PlayRank(const JobSpec& spec, int rank, const std::string& plugin_path,
              Rendezvous& rendezvous);

}  // namespace laggard::sim
