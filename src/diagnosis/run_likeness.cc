#include "diagnosis/run_likeness.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <tuple>

#include "base/text.h"

namespace laggard {
namespace {

constexpr double kLeastCommonShare = 0.8;
constexpr double kMostRatioPerStep = 1.5;  // the counts include warm-up, and the steps do not

// The share of `a`'s transfers that `b` has too: the same collective, size and number of ranks.
double CommonShare(const JobReport& a, const JobReport& b) {
  std::set<std::tuple<std::string_view, uint64_t, int32_t>> kinds;
  for (const Bandwidth& row : b.bandwidths) kinds.emplace(row.collective, row.bytes, row.ranks);
  double all = 0;
  double common = 0;
  for (const Bandwidth& row : a.bandwidths) {
    all += row.count;
    common += kinds.contains({row.collective, row.bytes, row.ranks}) ? row.count : 0;
  }
  return all > 0 && !kinds.empty() ? common / all : 1;
}

double CollectivesPerStep(const JobReport& job) {
  if (!job.steps || job.steps->count == 0) return 0;
  return static_cast<double>(job.collectives_matched) / job.steps->count;
}

}  // namespace

std::vector<std::string> WhyUnalike(const JobReport& a, const JobReport& b) {
  if (a.ranks.empty() || b.ranks.empty()) return {};
  if (GpuCount(a) != GpuCount(b)) {
    return {fmt::format("one has {} and the other {}", Plural(GpuCount(a), "GPU"),
                        FormatCount(GpuCount(b)))};
  }
  std::vector<std::string> reasons;
  if (const double share = std::min(CommonShare(a, b), CommonShare(b, a));
      share < kLeastCommonShare) {
    reasons.push_back(
        fmt::format("{} of one's collectives are of a kind or size that the other lacks",
                    FormatPercent(1 - share)));
  }
  const auto [fewer, more] = std::minmax({CollectivesPerStep(a), CollectivesPerStep(b)});
  if (fewer > 0 && more > fewer * kMostRatioPerStep) {
    reasons.push_back(
        fmt::format("one has about {:.0f} collectives a step and the other {:.0f}", fewer, more));
  }
  return reasons;
}

size_t GpuCount(const JobReport& job) {
  return std::max<size_t>(job.world_size.value_or(0), job.ranks.size());
}

std::vector<std::string> HostsOf(const JobReport& job) {
  std::set<std::string> hosts;
  for (const RankReport& rank : job.ranks) hosts.insert(rank.identity.host);
  if (job.ranks.empty()) {
    for (const Check& check : job.checks) hosts.insert(check.host);
  }
  hosts.erase("");
  return {hosts.begin(), hosts.end()};
}

bool JudgesStragglers(const JobReport& job) { return job.no_verdict.empty() && !job.ranks.empty(); }

}  // namespace laggard
