// Prints how fast one core reads each kind of JSON input from the page cache, from the file to the
// last block. Exits with 1 if one misses the target.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <exception>
#include <stdexcept>

#include "import/flight_recorder.h"
#include "import/inspector.h"
#include "import/ras_snapshot.h"
#include "import/torch_trace.h"
#include "support/files.h"
#include "support/profiler_samples.h"

namespace laggard {
namespace {

constexpr size_t kInputBytes = 100'000'000;
constexpr uint64_t kEpochNs = 1'800'000'000'000'000'000;
constexpr double kTargetBytesPerS = 500e6;

struct Sample {
  std::string content;
  size_t operations = 0;  // or ranks, in a RAS status
};

// Two AllReduces, then a Send and a Recv on another communicator, again and again.
Sample InspectorLog(bool verbose, int channels) {
  Sample log;
  for (; log.content.size() < kInputBytes; ++log.operations) {
    const int64_t n = log.operations;
    const bool is_message = n % 4 >= 2;
    log.content +=
        test::InspectorSample{.function = !is_message  ? "AllReduce"
                                          : n % 2 == 0 ? "Send"
                                                       : "Recv",
                              .number = static_cast<uint64_t>(n / 4 * 2 + n % 2 + is_message),
                              .enqueue_us = n * 500,
                              .start_us = n * 500 + 20,
                              .channels = channels,
                              .verbose = verbose,
                              .communicator = is_message ? "0x4f987b42588dc5" : "0x293bc2b1307dfa"}
            .Line();
  }
  return log;
}

// Each kernel comes with its launch and four operators, and one in twenty is NCCL's.
Sample TorchTrace() {
  Sample trace;
  std::vector<std::string> events;
  size_t bytes = 0;
  const auto add = [&](std::string event) {
    bytes += event.size();
    events.push_back(std::move(event));
  };
  for (int n = 0; bytes < kInputBytes; ++n) {
    const double now_us = 4458676524648.797 + n * 100.0;
    const std::string ids = fmt::format(R"("External id": {0}, "correlation": {0})", n);
    for (int i = 0; i < 4; ++i) {
      add(test::TraceEvent("cpu_op", "aten::linear", now_us + i, 20,
                           R"("Input Dims": [[4, 2048, 4096], []], "Input type": ["float", ""])"));
    }
    const bool is_collective = n % 20 == 0;
    trace.operations += is_collective;
    if (is_collective) add(test::TraceEvent("user_annotation", "nccl:all_reduce", now_us, 30));
    add(test::TraceEvent("cuda_runtime", "cudaLaunchKernel", now_us + 10, 5, ids));
    add(test::TraceEvent(
        "kernel", is_collective ? "ncclDevKernel_AllReduce_Sum_f32_RING_LL" : "gemm", now_us + 20,
        60, ids + R"(, "device": 0, "stream": 7, "grid": [24, 1, 1])"));
  }
  trace.content = test::TraceFile(0, 8, events);
  return trace;
}

// A full buffer of PyTorch's default size, with the fields that PyTorch 2.13 writes.
Sample FlightRecorderDump() {
  Sample dump{R"({"comm_lib_version":"2.30.7","entries":[)", 2000};
  for (size_t n = 0; n < dump.operations; ++n) {
    dump.content += fmt::format(
        R"({}{{"collective_seq_id":{},"input_dtypes":["BFloat16"],"input_sizes":[[4096,1024]],)"
        R"("is_p2p":false,"op_id":{},"output_dtypes":["BFloat16"],"output_sizes":[[4096,1024]],)"
        R"("p2p_seq_id":0,"pg_id":0,"process_group":["0","default_pg"],)"
        R"("profiling_name":"nccl:all_reduce","record_id":{},"retired":true,"state":"completed",)"
        R"("thread_id":"139928030659840","thread_name":"python","time_created_ns":{},)"
        R"("time_discovered_completed_ns":{},"time_discovered_started_ns":0,"timeout_ms":600000}})",
        n == 0 ? "" : ",", n + 1, n + 1, n, kEpochNs + n * 500'000, kEpochNs + (n + 1) * 500'000);
  }
  dump.content += R"(],"pg_config":{"0":{"desc":"default_pg","ranks":"[]"}},"version":"2.10"})";
  return dump;
}

// One communicator of 4,096 ranks, laid out as ncclras prints it. Every other host is a launch
// ahead.
Sample RasStatus() {
  Sample status{
      R"({"communicators_count": 1, "communicators": [{"hash": "0xab", "size": 4096, "ranks": [)",
      4096};
  for (size_t rank = 0; rank < status.operations; ++rank) {
    status.content += fmt::format(R"({0}
        {{
          "rank": {1},
          "host": "10.0.{2}.{3}",
          "pid": {4},
          "cuda_dev": {5},
          "nvml_dev": {5},
          "status": {{
            "init_state": 0,
            "async_error": 0,
            "finalize_called": false,
            "destroy_flag": false,
            "abort_flag": false
          }},
          "collective_counts": {{
            "Broadcast": 2,
            "Reduce": 0,
            "AllGather": {6},
            "ReduceScatter": 40960,
            "AllReduce": 1280
          }}
        }})",
                                  rank == 0 ? "" : ",", rank, rank / 1024, rank / 8 % 128,
                                  100'000 + rank, rank % 8, 81'920 + rank / 8 % 2);
  }
  status.content += "]}]}";
  return status;
}

using Paths = std::vector<std::string>;

template <auto kOpen>
size_t CountOperations(const Paths& paths) {
  std::vector<InputError> problems;
  size_t operations = 0;
  for (const auto& source : kOpen(paths, problems)) {
    for (Block block; source->Next(block, 1024);) operations += block.operations.size();
  }
  return operations;
}

size_t CountRasRanks(const Paths& paths) {
  size_t ranks = 0;
  for (const std::string& path : paths) {
    ranks += ReadRasSnapshots(path).at(0).communicators.at(0xab).members.size();
  }
  return ranks;
}

struct Input {
  std::string_view name;
  Sample (*make)();
  size_t (*count)(const Paths&);
};

constexpr auto kReadInspector = CountOperations<OpenInspectorLogs>;
constexpr auto kReadTorch =
    CountOperations<[](const Paths& paths, std::vector<InputError>& problems) {
      return OpenTorchTraces(paths, problems);
    }>;
constexpr std::array kInputs = {
    Input{"Inspector, default", [] { return InspectorLog(false, 1); }, kReadInspector},
    Input{"Inspector, verbose, 1 channel", [] { return InspectorLog(true, 1); }, kReadInspector},
    Input{"Inspector, verbose, 16 channels", [] { return InspectorLog(true, 16); }, kReadInspector},
    Input{"PyTorch profiler trace", TorchTrace, kReadTorch},
    Input{"Flight Recorder dumps", FlightRecorderDump, CountOperations<OpenFlightRecorderDumps>},
    Input{"RAS status", RasStatus, CountRasRanks},
};

// A small sample is copied until there are kInputBytes. Returns whether the target is met.
bool Measure(const Input& input) {
  const auto& [name, make, count] = input;
  const Sample sample = make();
  const test::TempDir folder;
  Paths paths;
  while (paths.size() * sample.content.size() < kInputBytes) {
    paths.push_back(folder.Write(fmt::format("rank_{}", paths.size()), sample.content));
  }
  std::array<double, 5> seconds{};
  for (double& run : seconds) {
    const std::clock_t began = std::clock();
    const size_t operations = count(paths);
    run = static_cast<double>(std::clock() - began) / CLOCKS_PER_SEC;
    if (operations != paths.size() * sample.operations) {
      throw std::runtime_error(fmt::format("{}: records were missed", name));
    }
  }
  std::ranges::sort(seconds);
  const double bytes_per_s = paths.size() * sample.content.size() / seconds[seconds.size() / 2];
  const bool is_met = bytes_per_s >= kTargetBytesPerS;
  fmt::print("{:<36} {:5.0f} MB/s{}\n", name, bytes_per_s / 1e6, is_met ? "" : "  MISSED");
  return is_met;
}

}  // namespace
}  // namespace laggard

int main(int argc, char** argv) try {
  using namespace laggard;
  const std::string_view word = argc > 1 ? argv[1] : "";
  if (argc > 2 || word.starts_with('-')) {
    fmt::print("usage: ./dev bench import [WORD]\nWORD keeps the inputs whose name has it.\n");
    return word == "--help" ? 0 : 2;
  }
  fmt::print(
      "Per second of CPU time, median of 5 runs on 100 MB of generated input; target {} MB/s\n",
      kTargetBytesPerS / 1e6);
  int measured = 0;
  bool is_met = true;
  for (const Input& input : kInputs) {
    if (input.name.find(word) == std::string_view::npos) continue;
    is_met &= Measure(input);
    ++measured;
  }
  if (measured == 0) throw std::invalid_argument(fmt::format("no input is named {}", word));
  return is_met ? 0 : 1;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 2;
}
