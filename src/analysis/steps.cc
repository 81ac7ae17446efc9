#include "analysis/steps.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <unordered_map>

#include "analysis/statistics.h"
#include "base/hash.h"

namespace laggard {
namespace {

constexpr size_t kStretchesWithoutPeriod = 16;
constexpr size_t kMostSizesPerLane = 64;

// Numbers the kinds of operation from 0. Size tells them apart unless it keeps changing.
std::vector<uint32_t> SignaturesOf(const std::vector<Column>& columns) {
  struct Sizes {
    std::set<uint64_t> distinct;
    size_t count = 0;
  };
  std::unordered_map<uint64_t, Sizes> sizes;
  for (const Column& column : columns) {
    Sizes& lane = sizes[column.lane_kind];
    ++lane.count;
    if (lane.distinct.size() <= kMostSizesPerLane) lane.distinct.insert(column.bytes);
  }
  std::unordered_map<uint64_t, uint32_t> numbers;
  std::vector<uint32_t> signatures;
  signatures.reserve(columns.size());
  for (const Column& column : columns) {
    const Sizes& lane = sizes[column.lane_kind];
    const bool changing = lane.distinct.size() > std::min(kMostSizesPerLane, lane.count / 2);
    const uint64_t key = HashCombine(column.lane_kind, changing ? 0 : column.bytes);
    signatures.push_back(numbers.try_emplace(key, numbers.size()).first->second);
  }
  return signatures;
}

struct Marker {
  std::vector<uint32_t> columns;
  uint32_t period = 0;
};

// The usual spacing of `positions`, if steps of about that length fill most of the window. A step
// may be a little longer, as when it has an evaluation, and a lost marker joins two steps.
std::optional<uint32_t> EvenSpacing(const std::vector<uint32_t>& positions, size_t column_count) {
  if (positions.size() < 4) return std::nullopt;
  std::vector<uint32_t> spacings;
  for (size_t i = 1; i < positions.size(); ++i) spacings.push_back(positions[i] - positions[i - 1]);
  const uint32_t period = Median(spacings);
  const uint32_t slack = period < 3 ? 0 : period / 4 + 2;
  size_t covered = std::min<size_t>(period, positions.front() + 1) +
                   std::min<size_t>(period, column_count - positions.back() - 1);
  for (const uint32_t spacing : spacings) {
    if (spacing + period / 8 >= period && spacing <= period + slack) covered += spacing;
  }
  return covered * 4 >= column_count * 3 ? std::optional(period) : std::nullopt;
}

// Prefers a step of several operations, then the widest communicator. Among those, the shortest
// period that all but fills the window wins: a longer one is something done every few steps.
std::optional<Marker> ChooseMarker(const std::vector<Column>& columns,
                                   const std::vector<uint32_t>& signatures) {
  std::vector<std::vector<uint32_t>> positions(std::ranges::max(signatures) + 1);
  for (uint32_t column = 0; column < columns.size(); ++column)
    positions[signatures[column]].push_back(column);
  std::optional<Marker> best;
  std::tuple<bool, int32_t, int64_t, uint32_t> best_merit;
  for (std::vector<uint32_t>& candidate : positions) {
    const std::optional<uint32_t> period = EvenSpacing(candidate, columns.size());
    if (!period) continue;
    const Column& column = columns[candidate.front()];
    const int64_t length = *period;
    const std::tuple merit(*period >= 3,
                           IsSynchronising(column.function) ? column.communicator_size : 0,
                           *period >= 3 ? -length : length, candidate.front());
    if (!best || merit > best_merit) {
      best = Marker{std::move(candidate), *period};
      best_merit = merit;
    }
  }
  return best;
}

// A slot is the nth operation of a signature in its step, after a given other one.
void AssignSlots(const std::vector<uint32_t>& signatures, Steps& steps) {
  std::vector<int64_t> counts(std::ranges::max(signatures) + 1);
  const auto signatures_of = [&](size_t step) {
    return std::span(signatures).subspan(steps.first_column[step], steps.Width(step));
  };
  // The window may open in mid-step: count as if the missing part were like the next step's.
  if (steps.period != 0 && steps.Width(0) < steps.period) {
    for (const uint32_t signature : signatures_of(1)) ++counts[signature];
    for (const uint32_t signature : signatures_of(0)) --counts[signature];
  }
  std::unordered_map<uint64_t, uint32_t> slots;
  uint32_t previous = 0;
  for (size_t step = 0; step < steps.size(); ++step) {
    for (const uint32_t signature : signatures_of(step)) {
      const uint64_t key = HashCombine(HashCombine(signature, previous),
                                       steps.period != 0 ? counts[signature]++ : 0);
      steps.slot_of.push_back(slots.try_emplace(key, slots.size()).first->second);
      previous = signature;
    }
    if (step == 0) std::ranges::fill(counts, 0);
    for (const uint32_t signature : signatures_of(step)) counts[signature] = 0;
  }
  steps.slot_count = slots.size();
}

}  // namespace

Steps FindSteps(const std::vector<Column>& columns) {
  const std::vector<uint32_t> signatures = SignaturesOf(columns);
  Steps steps;
  steps.first_column.push_back(0);
  const auto end_step_after = [&](size_t column) {
    size_t end = column + 1;
    while (end < columns.size() && columns[end].joins_previous) ++end;
    if (end > steps.first_column.back()) steps.first_column.push_back(end);
  };
  if (const std::optional<Marker> marker = ChooseMarker(columns, signatures)) {
    std::ranges::for_each(marker->columns, end_step_after);
    steps.period = steps.size() >= 2 ? marker->period : 0;
  } else {
    const size_t width = std::max<size_t>(1, columns.size() / kStretchesWithoutPeriod);
    for (size_t column = width - 1; column + width < columns.size(); column += width)
      end_step_after(column);
  }
  end_step_after(columns.size() - 1);
  AssignSlots(signatures, steps);
  return steps;
}

}  // namespace laggard
