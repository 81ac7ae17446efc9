#include "analysis/role_waits.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "analysis/statistics.h"
#include "base/parallel.h"

namespace laggard {
namespace {

constexpr size_t kMembersSampled = 48;
constexpr float kUnknown = -1;
// What an origin may itself wait.
constexpr double kMostShareOfTime = 0.05;
constexpr double kMostShareOfLateness = 0.25;

// By event. Operations of one launch run side by side, so the first stands for the longest.
std::vector<float> TimesS(uint32_t rank, std::span<const Event> events, const Matching& matching,
                          bool with_transfer) {
  std::vector<float> times_s(events.size(), kUnknown);
  for (size_t first = 0, end = 0; first < events.size(); first = end) {
    end = LaunchEnd(events, first);
    for (size_t i = first; i < end; ++i) {
      const Group* group = matching.GroupOf(rank, i);
      if (group == nullptr || group->timed < 2 || !events[i].has_duration()) continue;
      times_s[first] = std::max<float>(
          times_s[first],
          ToSeconds(events[i].duration_ns() - (with_transfer ? 0 : group->transfer_ns)));
    }
  }
  return times_s;
}

std::vector<std::vector<float>> BeyondUsualS(const Role& role, const Window& window,
                                             const Matching& matching, bool with_transfer) {
  std::vector<std::vector<float>> table_s(role.ranks.size());
  ParallelFor(role.ranks.size(), [&](size_t member) {
    const uint32_t rank = role.ranks[member];
    const std::vector<float> times_s = TimesS(rank, window[rank], matching, with_transfer);
    for (size_t column = 0; column < role.columns.size(); ++column) {
      const uint32_t event = role.EventAt(member, column);
      const Function function = role.columns[column].function;
      const bool meets = event != kNone && function != Function::kSendRecv;
      table_s[member].push_back(meets ? times_s[event] : kUnknown);
    }
  });
  const std::vector<uint32_t> members = SampleMembers(role, kMembersSampled);
  std::vector<float> negated_s;
  for (size_t column = 0; column < role.columns.size(); ++column) {
    negated_s.clear();
    for (const uint32_t member : members) {
      if (const float wait_s = table_s[member][column]; wait_s >= 0) negated_s.push_back(-wait_s);
    }
    // The upper median, so that with half of the ranks late the reference is one that waits.
    const float usual_s = -MedianInPlace(negated_s);
    for (std::vector<float>& row_s : table_s)
      row_s[column] = row_s[column] < 0 ? 0 : row_s[column] - usual_s;
  }
  return table_s;
}

}  // namespace

RoleWaits::RoleWaits(const Role& role, const Window& window, const Matching& matching)
    : waits_s_(BeyondUsualS(role, window, matching, false)),
      durations_s_(BeyondUsualS(role, window, matching, true)),
      least_waits_s_(role.columns.size()) {
  for (const std::vector<float>& row_s : waits_s_) {
    for (size_t column = 0; column < row_s.size(); ++column)
      least_waits_s_[column] = std::min(least_waits_s_[column], row_s[column]);
  }
}

void RoleWaits::AddExcess(const RoleTimeline& timeline, ExcessTable& table) const {
  const std::vector<uint32_t>& first_column = timeline.steps.first_column;
  ParallelFor(table.rows, [&](size_t member) {
    for (size_t step = 0; step < table.step_s.size(); ++step) {
      const auto sum_s = [&](const Table& times_s) {
        return std::accumulate(times_s[member].begin() + first_column[step],
                               times_s[member].begin() + first_column[step + 1], 0.0);
      };
      const auto [least_s, most_s] = std::minmax({-sum_s(waits_s_), -sum_s(durations_s_)});
      table.Row(member)[step] = std::clamp(0.0, least_s, most_s);
    }
  });
}

bool RoleWaits::MayPassOn(const RoleTimeline& timeline, const LateRun& run) const {
  std::map<uint64_t, double> collectives_s;  // by communicator
  double pipeline_s = 0;
  double late_s = 0;
  for (uint32_t step = run.first_step; step < run.end_step; ++step) {
    late_s += timeline.step_s[step];
    for (uint32_t i = timeline.steps.first_column[step]; i < timeline.steps.first_column[step + 1];
         ++i) {
      const Column& column = timeline.role.columns[i];
      if (IsPointToPoint(column.function)) {
        pipeline_s += durations_s_[run.row][i];
      } else {
        collectives_s[column.communicator_kind] += waits_s_[run.row][i] - least_waits_s_[i];
      }
    }
  }
  const double most_s = kMostShareOfLateness * run.excess_s;
  return pipeline_s > most_s || std::ranges::any_of(collectives_s, [&](const auto& entry) {
           return entry.second > std::min(most_s, kMostShareOfTime * late_s);
         });
}

}  // namespace laggard
