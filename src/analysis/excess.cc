#include "analysis/excess.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>

#include "analysis/statistics.h"
#include "base/hash.h"
#include "base/parallel.h"

namespace laggard {
namespace {

constexpr size_t kMembersInReference = 9;
constexpr double kShortestStepShare = 0.25;

const Event* EventAt(const Role& role, const Window& window, size_t member, size_t column) {
  const uint32_t event = role.EventAt(member, column);
  return event == kNone ? nullptr : &window[role.ranks[member]][event];
}

void AddOwnWork(const OwnWork& work, ExcessTable& table) {
  ParallelFor(table.rows, [&](size_t member) {
    for (size_t step = 0; step < table.step_s.size(); ++step) {
      for (uint32_t i = work.launches.first_of_step[step];
           i < work.launches.first_of_step[step + 1]; ++i) {
        const Work& own = work.by_member[member][i];
        if (own.basis != Work::Basis::kGuessed)
          table.Row(member)[step] += own.seconds - work.usual[i].seconds;
      }
    }
  });
}

// The column that ends the step's longest silence, which is where the CPUs waited for their GPUs.
// It counts only after a collective of all the role's ranks: then they resumed together, and a
// rank that is late has itself to blame.
std::optional<uint32_t> FirstAfterResuming(const RoleTimeline& timeline, const Window& window,
                                           size_t step) {
  const Role& role = timeline.role;
  std::optional<uint32_t> best;
  int64_t longest_ns = -1;
  for (uint32_t column = std::max(1U, timeline.steps.first_column[step]);
       column < timeline.steps.first_column[step + 1]; ++column) {
    const Event* before = EventAt(role, window, 0, column - 1);
    const Event* event = EventAt(role, window, 0, column);
    if (before == nullptr || event == nullptr ||
        event->enqueue_ns - before->enqueue_ns <= longest_ns)
      continue;
    longest_ns = event->enqueue_ns - before->enqueue_ns;
    best = column;
  }
  if (!best) return step == 0 ? std::optional(0U) : std::nullopt;
  const Column& before = role.columns[*best - 1];
  return IsSynchronising(before.function) && before.communicator_size >= std::ssize(role.ranks)
             ? best
             : std::nullopt;
}

using Lags = std::vector<std::vector<std::optional<double>>>;  // by member and step

// How long after the median of `reference` each of `members` issued each step's first operation. A
// step counts only if the whole reference recorded it, or the median could move to another clock.
Lags EnqueueLagsS(const Role& role, const Window& window, const std::vector<uint32_t>& members,
                  const std::vector<uint32_t>& reference,
                  const std::vector<std::optional<uint32_t>>& columns) {
  Lags lags_s(members.size(), std::vector<std::optional<double>>(columns.size()));
  std::vector<int64_t> times_ns(reference.size());
  for (size_t step = 0; step < columns.size(); ++step) {
    const auto issued = [&](uint32_t member) {
      const Event* event = columns[step] ? EventAt(role, window, member, *columns[step]) : nullptr;
      return event == nullptr || event->in_graph ? 0 : event->enqueue_ns;
    };
    std::ranges::transform(reference, times_ns.begin(), issued);
    if (std::ranges::count(times_ns, 0) > 0) continue;
    const int64_t median_ns = MedianInPlace(times_ns);
    for (size_t i = 0; i < members.size(); ++i) {
      if (issued(members[i]) != 0) lags_s[i][step] = ToSeconds(issued(members[i]) - median_ns);
    }
  }
  return lags_s;
}

std::vector<double> QuantilesS(const Lags& lags_s, double share) {
  std::vector<double> quantiles_s;
  for (const auto& own : lags_s) {
    std::vector<double> known_s;
    for (const std::optional<double>& lag_s : own) {
      if (lag_s) known_s.push_back(*lag_s);
    }
    quantiles_s.push_back(QuantileInPlace(known_s, share));
  }
  return quantiles_s;
}

// Ranks on one host share a clock. Between hosts a constant lag may be the clocks' offset, so only
// what a rank lags beyond its own best steps counts.
void AddLateEnqueues(const RoleTimeline& timeline, const JobLayout& layout, const Window& window,
                     ExcessTable& table) {
  const Role& role = timeline.role;
  std::vector<std::optional<uint32_t>> columns;
  columns.reserve(table.step_s.size());
  // In a step far shorter than the rest, the CPUs only ran ahead of their GPUs.
  const double shortest_s = kShortestStepShare *
                            std::accumulate(table.step_s.begin(), table.step_s.end(), 0.0) /
                            table.step_s.size();
  for (size_t step = 0; step < table.step_s.size(); ++step) {
    columns.push_back(step > 0 && table.step_s[step] < shortest_s
                          ? std::nullopt
                          : FirstAfterResuming(timeline, window, step));
  }

  const Lags lags_s = EnqueueLagsS(role, window, SampleMembers(role, table.rows),
                                   SampleMembers(role, kMembersInReference), columns);
  const std::vector<double> best_s = QuantilesS(lags_s, 0.1);
  std::map<std::string, std::vector<uint32_t>> by_host;
  for (uint32_t member = 0; member < table.rows; ++member) {
    by_host[layout.ranks()[role.ranks[member]].identity.host].push_back(member);
    for (size_t step = 0; step < columns.size(); ++step) {
      table.Row(member)[step] =
          std::max(0.0, lags_s[member][step].value_or(0) - std::max(0.0, best_s[member]));
    }
  }
  by_host.erase("");
  for (const auto& [host, members] : by_host) {
    const auto local_lags_s = EnqueueLagsS(role, window, members, members, columns);
    for (size_t i = 0; i < members.size(); ++i) {
      for (size_t step = 0; step < columns.size(); ++step) {
        float& excess_s = table.Row(members[i])[step];
        excess_s = std::max<float>(excess_s, local_lags_s[i][step].value_or(0));
      }
    }
  }
}

}  // namespace

ExcessTable MeasureExcess(const MeasuredRole& role, const JobLayout& layout, const Window& window) {
  const RoleTimeline& timeline = role.timeline;
  ExcessTable table(timeline.members(), timeline.step_s, timeline.first_judged,
                    timeline.end_judged);
  for (size_t member = 0; member < table.rows; ++member) {
    table.hosts[member] = HashText(layout.ranks()[timeline.role.ranks[member]].identity.host);
  }
  if (role.work) {
    AddOwnWork(*role.work, table);
  } else if (role.waits) {
    role.waits->AddExcess(timeline, table);
  } else if (timeline.role.evidence == Evidence::kEnqueues) {
    AddLateEnqueues(timeline, layout, window, table);
  }
  table.CentreOnPeers();
  return table;
}

std::vector<double> UsualWorkByStep(const OwnWork& work) {
  const std::vector<uint32_t>& first_of_step = work.launches.first_of_step;
  std::vector<double> work_s(first_of_step.size() - 1);
  for (size_t step = 0; step < work_s.size(); ++step) {
    for (uint32_t i = first_of_step[step]; i < first_of_step[step + 1]; ++i)
      work_s[step] += work.usual[i].seconds;
  }
  return work_s;
}

}  // namespace laggard
