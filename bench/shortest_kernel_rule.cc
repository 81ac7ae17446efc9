#include "shortest_kernel_rule.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <numeric>
#include <unordered_map>

#include "base/hash.h"
#include "sim/recorder.h"

namespace laggard::bench {
namespace {

constexpr double kLateShare = 0.05;
constexpr size_t kForgiven = 4;

struct Collective {
  int64_t shortest_ns = std::numeric_limits<int64_t>::max();
  int64_t total_ns = 0;
  int shortest_rank = 0;
  int count = 0;
};

}  // namespace

std::vector<Finding> ShortestKernelFindings(const sim::JobSpec& spec) {
  std::vector<std::vector<uint64_t>> communicator_ids(spec.ranks);
  std::unordered_map<uint64_t, Collective> collectives;
  int64_t first_ns = std::numeric_limits<int64_t>::max();
  int64_t last_ns = 0;
  const sim::JobRecorder::Sink add = [&](int rank, const Block& block) {
    for (const Communicator& added : block.communicators)
      communicator_ids[rank].push_back(added.id);
    for (const Operation& operation : block.operations) {
      if (!IsSynchronising(operation.function) || operation.timing == Timing::kUntimed) continue;
      first_ns = std::min(first_ns, operation.enqueue_ns);
      last_ns = std::max(last_ns, operation.enqueue_ns);
      const uint64_t series = HashCombine(communicator_ids[rank][operation.communicator],
                                          static_cast<uint64_t>(operation.function));
      Collective& collective = collectives[HashCombine(series, operation.sequence)];
      const int64_t duration_ns = operation.end_ns - operation.start_ns;
      collective.total_ns += duration_ns;
      ++collective.count;
      if (duration_ns < collective.shortest_ns) {
        collective.shortest_ns = duration_ns;
        collective.shortest_rank = rank;
      }
    }
  };
  for (sim::JobRecorder recorder(spec); recorder.Advance(add);) {
  }

  std::vector<std::vector<int64_t>> lateness_ns(spec.ranks);
  for (const auto& [key, each] : collectives) {
    if (each.count < 2) continue;
    lateness_ns[each.shortest_rank].push_back((each.total_ns - each.count * each.shortest_ns) /
                                              (each.count - 1));
  }
  Finding finding;
  for (int rank = 0; rank < spec.ranks; ++rank) {
    std::vector<int64_t>& late = lateness_ns[rank];
    if (late.size() <= kForgiven) continue;
    std::ranges::sort(late, std::greater());
    if (std::reduce(late.begin() + kForgiven, late.end()) >= kLateShare * (last_ns - first_ns)) {
      finding.ranks.push_back({.rank = rank});
    }
  }
  if (finding.ranks.empty()) return {};
  return {finding};
}

}  // namespace laggard::bench
