#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace laggard {

struct SlurmIdentity {
  std::string cluster;
  std::string job;  // empty outside Slurm
  std::string step;
  uint32_t restart_count = 0;

  bool operator==(const SlurmIdentity&) const = default;
};

// One process of a training job: what stays the same for all of its life.
struct Process {
  std::string host;  // empty when unknown
  std::optional<int64_t> pid;
  std::optional<int32_t> global_rank;
  std::optional<int32_t> world_size;
  SlurmIdentity slurm;
  std::string job_id;  // LAGGARD_JOB_ID, or a reader's name for files that belong together
  std::string nccl_version;
  std::vector<std::pair<std::string, std::string>> settings;  // allow-listed NCCL_* variables
  std::string input_kind;     // for people: "Laggard recording", "NCCL Inspector log"
  bool kernel_events = true;  // false when GPU times were not asked for
  bool simulated = false;     // only ever shown; no verdict depends on it
  // Durations are exact, but each is placed in time by a callback that may come late.
  bool stamps_lag = false;

  bool operator==(const Process&) const = default;
};

struct Gpu {
  std::optional<int32_t> index;  // as nvidia-smi numbers it, where that is known
  std::string uuid;
  std::string pci_address;

  bool operator==(const Gpu&) const = default;
};

// One process's membership of a communicator.
struct Communicator {
  uint32_t index = 0;  // counts up from 0 within the process
  uint64_t id = 0;     // the same on all of its ranks
  std::string name;
  int32_t size = 0;
  int32_t rank = 0;
  int32_t node_count = 0;  // 0 when unknown
  // Which of the process's GPUs this is, counting up from 0. Each is a rank of its own.
  uint32_t device = 0;
  Gpu gpu;
  // Collectives are numbered in one series, not per function (as PyTorch numbers them).
  bool sequence_spans_functions = false;
  // In that series, all below this number had finished, though the input may not give them.
  uint64_t finished_below = 0;

  bool operator==(const Communicator&) const = default;
};

}  // namespace laggard
