// Prints how fast one core reads NCCL Inspector logs and PyTorch profiler traces that are in the
// page cache, from the file to the last block.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <exception>
#include <stdexcept>

#include "import/inspector.h"
#include "import/torch_trace.h"
#include "support/files.h"
#include "support/profiler_samples.h"

namespace laggard {
namespace {

constexpr size_t kFileBytes = 100'000'000;

struct Sample {
  std::string content;
  size_t operations = 0;
};

// Two AllReduces, then a Send and a Recv on another communicator, again and again.
Sample InspectorLog(bool verbose, int channels) {
  Sample log;
  for (; log.content.size() < kFileBytes; ++log.operations) {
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
  for (int n = 0; bytes < kFileBytes; ++n) {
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

void Measure(std::string_view name, const Sample& sample, decltype(OpenInspectorLogs) open) {
  const test::TempDir folder;
  const std::string path = folder.Write("input", sample.content);
  std::array<double, 5> seconds{};
  for (double& run : seconds) {
    const std::clock_t began = std::clock();
    std::vector<InputError> problems;
    size_t operations = 0;
    for (const auto& source : open({path}, problems)) {
      for (Block block; source->Next(block, 1024);) operations += block.operations.size();
    }
    run = static_cast<double>(std::clock() - began) / CLOCKS_PER_SEC;
    if (operations != sample.operations) throw std::runtime_error("operations were missed");
  }
  std::ranges::sort(seconds);
  const double median = seconds[seconds.size() / 2];
  fmt::print("{:<36} {:5.0f} MB/s {:8.0f} operations/s\n", name,
             sample.content.size() / median / 1e6, sample.operations / median);
}

}  // namespace
}  // namespace laggard

int main() try {
  using namespace laggard;
  fmt::print("Per second of CPU time, median of 5 runs on 100 MB of generated input\n");
  Measure("Inspector, default", InspectorLog(false, 1), OpenInspectorLogs);
  Measure("Inspector, verbose, 1 channel", InspectorLog(true, 1), OpenInspectorLogs);
  Measure("Inspector, verbose, 16 channels", InspectorLog(true, 16), OpenInspectorLogs);
  Measure("PyTorch profiler trace", TorchTrace(), OpenTorchTraces);
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
