#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "model/operation.h"
#include "model/process.h"

namespace laggard {

// One of PyTorch's process groups, as far as a trace describes it.
struct ProcessGroup {
  std::string description;
  int32_t size = 0;
  std::vector<int32_t> ranks;  // global; empty unless all are known
};

// A collective kernel, or gloo's work on a collective.
struct TracedOperation {
  static constexpr int64_t kGlooCollectives = -1;
  static constexpr int64_t kGlooMessages = -2;

  // `communicator`, `sequence` and `issue_order` are not set yet, and `peer` is a global rank.
  Operation operation;
  std::optional<int32_t> gpu;
  int64_t stream = 0;  // CUDA's number, or one of the two above
  uint64_t kernel_name_hash = 0;
  std::string group;       // empty when the trace does not name it
  int32_t group_size = 0;  // 0 when unknown
  std::optional<int64_t> group_sequence;
};

// What a profiler trace holds of one rank.
struct RankTrace {
  std::string path;
  bool shares_file = false;            // with other ranks
  std::optional<int32_t> merged_rank;  // by which its events are told from theirs
  Process process;
  std::string backend;
  int64_t begin_ns = 0;  // both 0 when unknown
  int64_t end_ns = 0;
  uint64_t events_in_file = 0;
  std::map<std::string, ProcessGroup> groups;  // by name
  std::vector<TracedOperation> operations;     // by start
  std::vector<Communicator> communicators;     // set by AssignCommunicators
  std::vector<std::string> notes;
};

// One for each rank in the file. Throws InputError.
std::vector<RankTrace> ReadRankTraces(const std::string& path);

}  // namespace laggard
