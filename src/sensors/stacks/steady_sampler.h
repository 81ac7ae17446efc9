#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "model/profile.h"
#include "sensors/stacks/off_cpu.h"
#include "sensors/stacks/target.h"
#include "sensors/stacks/tool_process.h"
#include "sensors/stacks/tools.h"

namespace laggard::stacks {

// Why py-spy cannot give the target's Python stacks, as a sentence. Empty if it should.
std::string WhyNoPythonStacks(const Target& target, const Tools& tools);
std::string PySpyFailureNote(const std::string& failure);

// Samples one process's Python stacks, a stretch at a time, and never stops it. py-spy writes only
// as it exits, so each stretch has one of its own. All calls must come from one thread.
class SteadySampler {
 public:
  // One that has begun. The next may begin before this is collected.
  class Stretch {
   public:
    void End();

   private:
    friend class SteadySampler;
    Profile profile_;
    std::unique_ptr<ToolProcess> all_;
    std::unique_ptr<ToolProcess> on_cpu_;
    const Target* target_ = nullptr;
    std::optional<int64_t> runnable_before_ns_;
    std::optional<double> main_off_share_;
  };

  // `main_id` is the pid that the process itself sees.
  SteadySampler(Target target, int64_t main_id, Tools tools);

  // With `thorough`, a second py-spy tells waits from work. Otherwise one does only now and then.
  Stretch Begin(uint64_t hz, std::chrono::seconds length, bool thorough);
  // For a stretch that has ended; it waits for py-spy's next sample or two. Where there are no
  // stacks, the profile has a note, unless the process has gone or no sample fell in the stretch.
  Profile Collect(Stretch stretch);

 private:
  Target target_;
  int64_t main_id_;
  Tools tools_;
  OffCpuLines off_cpu_;
  bool has_new_lines_ = false;
  int stretches_since_learning_ = 0;
  std::string failure_;
  int failures_in_row_ = 0;
  ToolProcess::Clock::time_point next_try_;
};

}  // namespace laggard::stacks
