#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <vector>

#include "model/profile.h"
#include "sensors/stacks/sampled_stack.h"
#include "sensors/stacks/target.h"
#include "sensors/stacks/tool_process.h"
#include "sensors/stacks/tools.h"

namespace laggard::stacks {

// Takes one process's native stacks with its Python ones, for which it stops one thread at a time.
// Each call waits until its samplers have ended, and gives its profiles to the sink.
class DeepSampler {
 public:
  using Sink = std::function<void(const Profile&)>;

  // `main_id` is the pid that the process itself sees. A burst ends early once `must_end` holds.
  DeepSampler(Target target, int64_t main_id, Tools tools, Sink sink,
              std::function<bool()> must_end);

  // A profile with no stacks announces it first, so that verdicts leave it out even if
  // this process is killed meanwhile.
  void Burst(std::chrono::seconds length);

  // Each thread's stack now. With `native` each is stopped for a moment, which is nothing beside
  // the standstill, so that stays in the verdicts.
  void Dump(bool native);

 private:
  struct Samples {
    Profile profile;
    std::vector<SampledStack> stacks;
  };

  std::string WhyNoNativeStacks() const;
  std::vector<SampledStack> Unwind(std::chrono::seconds length, Profile& profile);
  std::vector<SampledStack> DumpPython(Profile& profile);
  void Await(ToolProcess& tool, std::chrono::seconds until_interrupt);
  void Give(Samples samples);

  Target target_;
  int64_t main_id_;
  Tools tools_;
  Sink sink_;
  std::function<bool()> must_end_;
};

}  // namespace laggard::stacks
