#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include "plugin/cupti/cupti_api.h"
#include "plugin/cupti/launch_stacks.h"

namespace laggard::cuda {

// What the GPU did in one burst, by the stack that launched it. Its size is bounded.
struct GpuWork {
  struct Key {
    const LaunchStack* stack = nullptr;  // null if it is not known
    std::string_view name;               // a kernel's is mangled
    bool is_copy = false;

    auto operator<=>(const Key&) const = default;
  };
  struct Total {
    int64_t ns = 0;
    uint64_t count = 0;
  };

  std::map<Key, Total> totals;
  std::set<std::string, std::less<>> names;  // what the keys point to
  std::string first_unfinished;              // a kernel or copy that had no end
  uint64_t dropped_records = 0;
  bool overflowed = false;
};

// Has CUPTI record kernels, copies and fills, and totals those that `stacks` spans. CUPTI has one
// such client at a time. Throws CuptiUnusable.
class ActivityTrace {
 public:
  ActivityTrace(const CuptiApi& api, const LaunchStacks& stacks);
  ~ActivityTrace();
  ActivityTrace(const ActivityTrace&) = delete;
  ActivityTrace& operator=(const ActivityTrace&) = delete;

  // Takes the buffers whose work is done. Returns false if too many others have piled up.
  bool Poll();
  // Takes the rest, done or not. If another profiler has begun to take the records, it is left
  // to go on, and `taken_over` holds.
  GpuWork Finish();
  bool taken_over() const { return taken_over_; }

 private:
  void Stop();

  const CuptiApi& api_;
  bool stopped_ = false;
  bool taken_over_ = false;
};

}  // namespace laggard::cuda
