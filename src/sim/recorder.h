#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "base/time.h"
#include "model/block.h"
#include "model/finding.h"
#include "sim/job_run.h"
#include "sim/job_spec.h"
#include "sim/noise.h"

namespace laggard::sim {

// The Unix time at which every modelled job begins.
inline constexpr int64_t kJobStartNs = 1'790'000'000 * kSecondNs;

std::string HostName(int host);
Process ProcessOf(const JobSpec& spec, int rank);
// The rank that a report names, whether or not it knows global ranks.
int RankOf(const RankIdentity& identity);
// The ranks that leave a record, in order.
std::vector<int> RecordedRanks(const JobSpec& spec);

// A clock that is off and drifts.
struct SkewedClock {
  int64_t zero_ns = 0;  // what it shows when the job begins
  double rate = 1;

  int64_t At(double true_ns) const { return zero_ns + static_cast<int64_t>(true_ns * rate); }
};

SkewedClock HostClock(const JobSpec& spec, int rank);
SkewedClock GpuClock(const JobSpec& spec, int rank);

// Moves a block with stamps on the GPU's clock to another time.
void ShiftHostTimes(Block& block, int64_t by_ns);

// Runs a job and gives the blocks that a plugin in each rank would write, about one for each
// second of the job. Memory does not grow with the job's length.
class JobRecorder {
 public:
  using Sink = std::function<void(int rank, Block block)>;

  explicit JobRecorder(const JobSpec& spec);

  // Plays one more step and gives `sink` the blocks that are then due. Returns false, having given
  // none, once the job is over.
  bool Advance(const Sink& sink);

 private:
  struct Rank {
    int number = 0;
    SkewedClock host_clock;
    SkewedClock gpu_clock;
    Noise noise{0};
    Block block;  // not yet given
    std::vector<Operation> unfinished;
    double written_ns = -kNever;
    double latest_ns = 0;
    uint64_t issued = 0;
    uint64_t lost = 0;
    int losing = 0;  // operations left in a run of losses
    bool after_gap = false;
  };

  void Add(Rank& rank, const TimedOperation& timed) const;
  bool Loses(Rank& rank, Noise noise) const;
  Block Close(Rank& rank, double now_ns) const;
  void EndInHang(const Sink& sink);
  void EndInOrder(const Sink& sink);

  const JobSpec spec_;
  JobRun run_;
  std::vector<Rank> ranks_;
  bool over_ = false;
};

}  // namespace laggard::sim
