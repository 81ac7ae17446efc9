#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace laggard::test {

inline constexpr int64_t kSampleEpochUs = 1'790'000'000'000'000;

// One line of an NCCL Inspector log. Times count from kSampleEpochUs.
struct InspectorSample {
  std::string function = "AllReduce";
  uint64_t number = 0;
  int peer = 1;
  uint64_t bytes = 1 << 20;
  int64_t enqueue_us = 0;
  int64_t start_us = 0;
  int64_t duration_us = 100;
  int64_t start_lag_us = 0;  // of the callbacks
  int64_t stop_lag_us = 0;
  int64_t dump_us = 0;  // 0 for just after the stop callback
  int channels = 1;
  bool verbose = true;
  std::string timing_source = "kernel_gpu";
  std::string communicator = "0xabc";
  int rank = 0;
  int ranks = 4;
  int pid = 100;

  std::string Line() const;
};

// One span of a PyTorch profiler trace, laid out as Kineto does. `arguments` is JSON members.
std::string TraceEvent(std::string_view category, std::string_view name, double start_us,
                       double duration_us, std::string_view arguments = "", int thread = 7);

// A whole trace. `members` are more of the top object's, each with a comma after it.
std::string TraceFile(int rank, int world_size, const std::vector<std::string>& events,
                      std::string_view members = "");

// As the gzip program writes it.
std::string Gzipped(std::string_view content);

}  // namespace laggard::test
