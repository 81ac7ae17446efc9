#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "sensors/stacks/sampled_stack.h"

namespace laggard::stacks {

// py-spy records all threads, or only those on a CPU, and never says which is which. This learns,
// from stretches that were sampled both ways at one rate, at which lines a process waits.
class OffCpuLines {
 public:
  void Learn(std::span<const SampledStack> all, std::span<const SampledStack> on_cpu);

  // Sets `off_cpu`, and splits a stack whose line does both. Where the kernel says how much of the
  // stretch the main thread was off the CPU, that settles its lines that are little known.
  void Mark(std::vector<SampledStack>& stacks, std::optional<double> main_off_share) const;

  // Of the samples, those at lines that have never been learned.
  double UnknownShare(std::span<const SampledStack> stacks) const;

 private:
  struct Counts {
    double all = 0;
    double on_cpu = 0;
  };

  std::optional<double> OffShare(const SampledStack& stack) const;

  std::map<std::string, Counts> lines_;
};

}  // namespace laggard::stacks
