#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "model/fleet.h"
#include "recording/sample_writer.h"
#include "recording/writer.h"
#include "sim/recorder.h"

namespace laggard::sim {

// A modelled job's place in a modelled cluster.
struct ClusterJobSpec {
  JobIdentity identity;
  JobSpec model;
  int first_host = 0;
  int began_s_ago = 0;
  bool ends = false;  // otherwise it has steps enough for weeks
};

// A few running jobs that each show one kind of finding, after some that have ended.
std::vector<ClusterJobSpec> DemoCluster();

// Writes what the plugin and the agents of a modelled job would: operations, readings and
// profiles that all agree with its fault. Its files are open until it is destroyed.
class ClusterJob {
 public:
  ClusterJob(ClusterJobSpec spec, std::filesystem::path folder, int64_t now_ns);

  const JobIdentity& identity() const { return spec_.identity; }
  const std::filesystem::path& folder() const { return folder_; }
  std::vector<Process> processes() const;

  // Writes all that is due by Unix time `now_ns`. Throws std::system_error if it cannot.
  void PlayUntil(int64_t now_ns);

 private:
  struct Rank {
    Process process;
    std::vector<Communicator> communicators;
    std::deque<Block> due;
    Block latest;  // without its operations
    std::unique_ptr<RecordingWriter> operations;
    std::unique_ptr<ProfileWriter> cpu_profiles;
    std::unique_ptr<ProfileWriter> cuda_profiles;
  };

  void Take(int rank, Block block);
  void PlayRank(Rank& rank, int64_t now_ns);
  void WriteReadingsAndProfiles(int64_t at_ns);
  void Check(std::error_code error) const;

  const ClusterJobSpec spec_;
  const std::filesystem::path folder_;
  const int64_t start_ns_;
  const std::optional<int64_t> onset_ns_;
  JobRecorder recorder_;
  std::vector<Rank> ranks_;
  std::vector<std::unique_ptr<NodeWriter>> nodes_;
  int64_t written_ns_;  // the time of the latest block
  int64_t sampled_ns_;
};

}  // namespace laggard::sim
