#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "model/profile.h"

namespace laggard::stacks {

// One thread's stack, as a sampler gives it.
struct SampledStack {
  int64_t thread_id = 0;  // the kernel's, where the sampler knows it, and else Python's
  std::string thread_name;
  std::vector<Frame> frames;  // the root first
  uint64_t count = 1;
  bool off_cpu = false;
  bool main_thread = false;
  std::vector<int64_t> times_ns;  // of its samples, where the sampler gives them

  bool operator==(const SampledStack&) const = default;
};

// These leave out what makes no sense. `main_id` is the process's pid as the sampler gives ids.

// The lines of `py-spy record --format raw --threads`:
//   thread (ID): NAME;FUNCTION (FILE:LINE) COUNT
// or, with `native`, those of laggard-unwind. They begin with "at TIME,TIME " in Unix nanoseconds,
// and then "idle " if the thread was off the CPU.
std::vector<SampledStack> ParseFolded(std::string_view text, int64_t main_id, bool native);
// From `py-spy record --format chrometrace --threads`, a thread's stack each time that it has
// changed, in order. Times count from py-spy's start. As py-spy ends, all stacks become empty.
std::vector<SampledStack> ParseChanges(std::string_view json, int64_t main_id);
// The output of `py-spy dump --json`, without native frames.
std::vector<SampledStack> ParseDump(std::string_view json, int64_t main_id);

// Sets the frames and stacks of `profile`. Each sample stands for an equal part of its stretch.
void Fill(std::span<const SampledStack> stacks, Profile& profile);

}  // namespace laggard::stacks
