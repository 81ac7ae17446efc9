#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string>
#include <vector>

#include "plugin/cupti/intern_table.h"
#include "plugin/cupti/python_frames.h"

namespace laggard::cuda {

struct PythonFunction {
  uint64_t key = 0;
  std::string name;
  std::string file;
};

// Where a thread was when it called CUDA. Frames are listed from the innermost outwards.
struct LaunchStack {
  struct Python {
    const PythonFunction* function = nullptr;  // null if there were too many
    int32_t line = 0;
  };
  struct Native {
    uintptr_t return_address = 0;
    const uintptr_t* stored_at = nullptr;  // on the thread's stack; null for a signal's frame
  };

  uint64_t key = 0;
  std::string call;  // "cudaLaunchKernel"
  bool main_thread = false;
  std::vector<Python> python;
  std::vector<Native> native;  // under Python, only those that its innermost frame called
};

// The stacks of one burst's launches, by CUPTI's correlation id. Its size is bounded. `Record` may
// run on any number of threads, takes no lock, and allocates only for a stack that is new.
class LaunchStacks {
 public:
  explicit LaunchStacks(const PythonFrames& python) : python_(python) {}

  // Notes the calling thread's stack. A nested call with the same id keeps the outer one's.
  void Record(uint32_t correlation_id, const char* call);

  // Null if the launch was not recorded, or no longer is.
  const LaunchStack* Find(uint32_t correlation_id) const;
  // Says whether all calls that launch work are being recorded. They are switched one by one.
  void SetComplete(bool complete) { complete_ = complete; }
  // True for work that was launched between the first record and the last of that time.
  bool Spans(uint32_t correlation_id) const;

 private:
  static constexpr size_t kMostStacks = 16384;
  static constexpr size_t kMostFunctions = 8192;
  static constexpr size_t kRememberedIds = 1 << 18;

  uint32_t CurrentStack(const char* call);
  LaunchStack Capture(uint64_t key, const char* call, std::span<const PythonFrame> python,
                      uintptr_t stack_pointer);

  const PythonFrames& python_;
  InternTable<PythonFunction, kMostFunctions> functions_;
  InternTable<LaunchStack, kMostStacks> stacks_;
  // A correlation id in the upper half, and one more than its stack's slot in the lower.
  std::array<std::atomic<uint64_t>, kRememberedIds> launches_{};
  std::atomic<bool> complete_ = false;
  std::atomic<int64_t> first_id_ = -1;
  std::atomic<uint32_t> last_id_ = 0;
};

}  // namespace laggard::cuda
