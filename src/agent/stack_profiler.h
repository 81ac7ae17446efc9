#pragma once

#include <memory>
#include <span>

#include "agent/rank_process.h"
#include "config/options.h"

namespace laggard {

// Samples the stacks of a node's ranks into their recordings, and serves the requests for bursts
// that it finds there. The work is done by threads and child processes of its own, which take no
// signal meant for the agent. The agent must neither ignore SIGCHLD nor wait for "any child".
class StackProfiler {
 public:
  // With LAGGARD_STACKS=0 it only passes requests on to the CUDA profiler, if that is on.
  explicit StackProfiler(const Options& options);
  // Calls Finish.
  ~StackProfiler();

  // Call it about once a second, and sooner for a new rank, with all live ranks. It never blocks.
  void Tick(std::span<const RankProcess> ranks);

  // True until the last stretch of every rank that has left is on disk. py-spy writes it only at
  // its next sample, so at one a second that takes a few seconds.
  bool IsWritingLastStretches() const;

  // Ends all sampling and waits for the last stretches, ten seconds at most.
  void Finish();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace laggard
