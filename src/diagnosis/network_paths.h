#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "analysis/network_blame.h"
#include "model/block.h"
#include "model/job_charts.h"
#include "model/job_report.h"

namespace laggard {

// Follows the network steps of one job, and says whose path is slow. Memory grows with ranks and
// communicators, never with the length of the job.
//
// `Add` may run for different processes at once. No other calls may overlap.
class NetworkPaths {
 public:
  // Returns the number to give to `Add`; they count up from 0.
  size_t AddProcess(const Process& process);
  void Add(size_t process, const Block& block);

  // Gives the report's slow collectives their suspects, and adds a finding where a path has been
  // far slower than its like all along. The report must still hold all ranks.
  void Explain(JobReport& report) const;
  // What each host sent to each other. The report must still hold all ranks.
  std::vector<HostPairChart> HostPairs(const JobReport& report) const;

  void Keep(auto& archive) { archive(senders_); }

 private:
  struct Sender {
    Process process;
    std::map<uint32_t, Communicator> communicators;
    std::map<std::pair<uint32_t, int32_t>, NetworkSeries> paths;  // by communicator and peer
    std::optional<int64_t> last_life_ns;
    std::vector<NetworkSends> undated;  // they wait for the next sign of life
  };

  // Those with both ends among the report's ranks.
  std::vector<NetworkPath> Paths(const JobReport& report) const;

  std::vector<Sender> senders_;
};

}  // namespace laggard
