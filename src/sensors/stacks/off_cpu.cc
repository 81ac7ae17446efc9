#include "sensors/stacks/off_cpu.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace laggard::stacks {
namespace {

constexpr size_t kMostLines = 4096;
// A line that runs is missed by the other sampler this many times in a row once in 16 cases.
constexpr double kFewestSamplesOfWait = 4;
constexpr double kNoiseSpreads = 3;

std::string LineOf(const SampledStack& stack) {
  if (stack.frames.empty()) return stack.thread_name;
  return fmt::format("{}:{}", stack.frames.back().file, stack.frames.back().line);
}

}  // namespace

void OffCpuLines::Learn(std::span<const SampledStack> all, std::span<const SampledStack> on_cpu) {
  if (lines_.size() > kMostLines) lines_.clear();
  for (const SampledStack& stack : all) lines_[LineOf(stack)].all += stack.count;
  for (const SampledStack& stack : on_cpu) lines_[LineOf(stack)].on_cpu += stack.count;
}

// The two samplers choose their moments apart, so their counts differ even at a line that never
// waits.
std::optional<double> OffCpuLines::OffShare(const SampledStack& stack) const {
  const auto found = lines_.find(LineOf(stack));
  if (found == lines_.end()) return std::nullopt;
  const auto [all, on_cpu] = found->second;
  if (on_cpu == 0) return all >= kFewestSamplesOfWait ? std::optional(1.0) : std::nullopt;
  return all - on_cpu > kNoiseSpreads * std::sqrt(all + on_cpu) ? 1 - on_cpu / all : 0;
}

void OffCpuLines::Mark(std::vector<SampledStack>& stacks,
                       std::optional<double> main_off_share) const {
  struct Samples {
    double known = 0;
    double known_off = 0;
    double unknown = 0;
  };
  std::map<int64_t, Samples> threads;
  for (const SampledStack& stack : stacks) {
    Samples& samples = threads[stack.thread_id];
    const std::optional<double> share = OffShare(stack);
    (share ? samples.known : samples.unknown) += stack.count;
    samples.known_off += share.value_or(0) * stack.count;
  }
  const auto guess = [&](const SampledStack& stack) {
    const auto [known, known_off, unknown] = threads[stack.thread_id];
    if (stack.main_thread && main_off_share)
      return 2 * (*main_off_share * (known + unknown) - known_off) > unknown;
    return known == 0 ? !stack.main_thread : 2 * known_off > known;
  };
  std::vector<SampledStack> marked;
  for (SampledStack& stack : stacks) {
    const double share = OffShare(stack).value_or(guess(stack) ? 1 : 0);
    if (const uint64_t off = std::llround(share * stack.count); off > 0) {
      marked.push_back(stack);
      marked.back().off_cpu = true;
      marked.back().count = off;
      stack.count -= off;
    }
    if (stack.count > 0) marked.push_back(std::move(stack));
  }
  stacks = std::move(marked);
}

double OffCpuLines::UnknownShare(std::span<const SampledStack> stacks) const {
  double all = 0;
  double unknown = 0;
  for (const SampledStack& stack : stacks) {
    all += stack.count;
    unknown += lines_.contains(LineOf(stack)) ? 0 : stack.count;
  }
  return all > 0 ? unknown / all : 0;
}

}  // namespace laggard::stacks
