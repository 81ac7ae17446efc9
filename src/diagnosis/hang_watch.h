#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "model/block.h"
#include "model/finding.h"
#include "model/job_charts.h"

namespace laggard {

class ProcessProgress;

// How well the processes are heard, where their blocks come over a network.
struct Hearing {
  int64_t lag_ns = 0;              // by which one's news may be older than another's
  std::vector<bool> out_of_touch;  // by process, or empty
};

// Follows how far each rank of one job has come, and says who holds the job up when it stands
// still. Memory grows with ranks and communicators, never with the length of the job.
//
// `Add` may run for different processes at once. No other calls may overlap.
class HangWatch {
 public:
  HangWatch();
  ~HangWatch();
  HangWatch(HangWatch&&) noexcept;
  HangWatch& operator=(HangWatch&&) noexcept;

  // Returns the number to give to `Add`; they count up from 0.
  size_t AddProcess(const Process& process);
  void Add(size_t process, const Block& block);

  // The hangs that last at the end of what was added. `now_ns` is this host's Unix time while the
  // job still runs, and empty once the input is complete. A running job gets more patience.
  std::vector<Finding> Findings(std::optional<int64_t> now_ns, const Hearing& hearing = {}) const;
  // Adds who waits for whom in those.
  void Chart(std::optional<int64_t> now_ns, const Hearing& hearing, JobCharts& charts) const;

  void Keep(auto& archive) { archive(processes_); }

 private:
  std::vector<std::unique_ptr<ProcessProgress>> processes_;
};

}  // namespace laggard
