// usage: toy_rank FOLDER RANK FAULT
// One of four ranks that meet in AllReduces through a file in FOLDER. It loads the profiler plugin
// as NCCL does, from NCCL_PROFILER_PLUGIN. FAULT is rank 2's: "late" in every step, or a pattern of
// hang that begins midway and lasts until FOLDER/go exists.

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <thread>

#include "sim/nccl_standin.h"

namespace laggard::test {
namespace {

using namespace std::chrono_literals;

constexpr int kRanks = 4;
constexpr int kFaultyRank = 2;
constexpr uint64_t kSteps = 60;
constexpr uint64_t kHangStep = 30;
constexpr unsigned kLongestLifeS = 120;

// How many collectives each rank has entered, and when it entered the last two.
struct Arrival {
  std::atomic<uint64_t> count;
  std::array<std::atomic<int64_t>, 2> times_ns;
};
using Arrivals = std::array<Arrival, kRanks>;

Arrivals& MapArrivals(const std::string& path) {
  const int file = open(path.c_str(), O_RDWR | O_CREAT, 0600);
  void* page = MAP_FAILED;
  if (file >= 0 && ftruncate(file, sizeof(Arrivals)) == 0) {
    page = mmap(nullptr, sizeof(Arrivals), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  }
  if (page == MAP_FAILED) throw std::runtime_error("cannot map " + path);
  return *static_cast<Arrivals*>(page);
}

int64_t NowNs() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// Returns the time at which the last rank arrived.
int64_t Meet(Arrivals& arrivals, int rank, uint64_t step, int64_t now_ns) {
  arrivals[rank].times_ns[step % 2] = now_ns;
  arrivals[rank].count = step + 1;
  for (const Arrival& other : arrivals) {
    while (other.count <= step) std::this_thread::sleep_for(2ms);
    now_ns = std::max<int64_t>(now_ns, other.times_ns[step % 2]);
  }
  return now_ns;
}

void AwaitGo(const std::string& folder, bool writes_checkpoint) {
  const int sink = open("/dev/null", O_WRONLY);
  const std::string data(writes_checkpoint ? 1 << 20 : 0, 'x');
  while (access((folder + "/go").c_str(), F_OK) != 0 &&
         write(sink, data.data(), data.size()) >= 0) {
    std::this_thread::sleep_for(50ms);
  }
  close(sink);
}

void Play(const std::string& folder, int rank, const std::string& fault) {
  const char* plugin = std::getenv("NCCL_PROFILER_PLUGIN");
  if (plugin == nullptr) throw std::runtime_error("NCCL_PROFILER_PLUGIN is not set");
  Arrivals& arrivals = MapArrivals(folder + "/arrivals");
  sim::NcclStandIn nccl(plugin);
  nccl.Init({.id = 0xab, .size = kRanks, .rank = rank, .node_count = 1});
  const bool is_faulty = rank == kFaultyRank;
  for (uint64_t step = 0; step < kSteps; ++step) {
    const std::string hang = step == kHangStep ? fault : "";
    std::this_thread::sleep_for(is_faulty && fault == "late" ? 60ms : 20ms);
    if (is_faulty && hang == "dead") raise(SIGKILL);
    if (is_faulty && (hang == "absent" || hang == "busy")) AwaitGo(folder, hang == "busy");
    const Operation call{.sequence = step,
                         .bytes = is_faulty && hang == "mismatch" ? 2048U : 1024U,
                         .function = Function::kAllReduce};
    sim::NcclStandIn::Kernel kernel = nccl.Enqueue({&call, 1}).front();
    const int64_t start_ns = NowNs();
    nccl.Start(kernel, start_ns);
    if (hang == "dead" || hang == "mismatch" || hang == "stalled") AwaitGo(folder, false);
    if (hang == "dead" || hang == "mismatch") _exit(0);
    const int64_t end_ns = Meet(arrivals, rank, step, hang.empty() ? start_ns : NowNs());
    std::this_thread::sleep_for(1ms);
    nccl.Stop(kernel, end_ns + std::chrono::nanoseconds(1ms).count());
  }
  nccl.FinalizeAll();
}

}  // namespace
}  // namespace laggard::test

int main(int argc, char** argv) try {
  if (argc != 4) throw std::invalid_argument("usage: toy_rank FOLDER RANK FAULT");
  alarm(laggard::test::kLongestLifeS);
  laggard::test::Play(argv[1], std::stoi(argv[2]), argv[3]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "toy_rank: %s\n", error.what());
  return 1;
}
