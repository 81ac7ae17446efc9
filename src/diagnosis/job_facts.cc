#include "diagnosis/job_facts.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.h"

namespace laggard {

std::string JobFacts::AvoidHostsAdvice(const std::vector<std::string>& suspects) const {
  if (suspects.empty() || (hosts < 2 && !under_slurm)) return "";
  if (!under_slurm)
    return fmt::format("To confirm it, run the job without {}.", FormatList(suspects));
  return fmt::format("To confirm it, run elsewhere: `sbatch {} ...`",
                     ShellWord(fmt::format("--exclude={}", fmt::join(suspects, ","))));
}

}  // namespace laggard
