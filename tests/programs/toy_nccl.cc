// What python_job.py calls in place of NCCL: an AllReduce among forked ranks, which is shown to the
// profiler plugin in NCCL_PROFILER_PLUGIN, if that is set.

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <optional>

#include "sim/nccl_standin.h"

namespace {

using laggard::sim::NcclStandIn;

constexpr int kMostRanks = 64;
constexpr int64_t kTransferNs = 100'000;

struct Contribution {
  int64_t value = 0;
  int64_t time_ns = 0;
};

// A rank can be one collective ahead of another, so two take turns.
struct Shared {
  pthread_barrier_t barrier;
  std::array<std::array<Contribution, kMostRanks>, 2> turns;
};

Shared* shared = nullptr;
int ranks = 0;
int own_rank = 0;
uint64_t sequence = 0;
std::optional<NcclStandIn> nccl;

int64_t NowNs() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace

#pragma GCC visibility push(default)

// Call it before forking. Returns 0, or -1 on failure.
extern "C" int ToyPrepare(int count) {
  void* page =
      mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED || count > kMostRanks) return -1;
  shared = static_cast<Shared*>(page);
  ranks = count;
  pthread_barrierattr_t between_processes;
  pthread_barrierattr_init(&between_processes);
  pthread_barrierattr_setpshared(&between_processes, PTHREAD_PROCESS_SHARED);
  return pthread_barrier_init(&shared->barrier, &between_processes, count) == 0 ? 0 : -1;
}

extern "C" void ToyJoin(int rank) {
  own_rank = rank;
  if (const char* plugin = std::getenv("NCCL_PROFILER_PLUGIN"))
    nccl.emplace(plugin).Init({.id = 0xab, .size = ranks, .rank = rank, .node_count = 1});
}

// Returns the largest of the ranks' values.
extern "C" int ToyAllReduce(int value) {
  const laggard::Operation call{
      .sequence = sequence, .bytes = 1024, .function = laggard::Function::kAllReduce};
  NcclStandIn::Kernel kernel = nccl ? nccl->Enqueue({&call, 1}).front() : NcclStandIn::Kernel();
  auto& turn = shared->turns[sequence++ % 2];
  turn[own_rank] = {value, NowNs()};
  if (nccl) nccl->Start(kernel, turn[own_rank].time_ns);
  pthread_barrier_wait(&shared->barrier);
  const int64_t end_ns = std::ranges::max(turn, {}, &Contribution::time_ns).time_ns + kTransferNs;
  while (NowNs() < end_ns) {
  }
  if (nccl) nccl->Stop(kernel, end_ns);
  return static_cast<int>(std::ranges::max(turn, {}, &Contribution::value).value);
}

extern "C" void ToyLeave() {
  if (nccl) nccl->FinalizeAll();
}

#pragma GCC visibility pop
