#include <algorithm>
#include <map>
#include <numeric>

#include "analysis/hang.h"
#include "base/hash.h"

namespace laggard {
namespace {

using Group = ConnectedRanks::Group;

// `operations` has what each of `ranks` called; `dissenters` are places in both.
Hang DescribeMismatch(const Group& group, const std::vector<size_t>& ranks,
                      const std::vector<Operation>& operations,
                      const std::vector<size_t>& dissenters) {
  Hang hang{.ran_on = true, .no_majority = dissenters.size() == ranks.size()};
  std::optional<size_t> usual;
  for (size_t i = 0; i < ranks.size(); ++i) {
    if (std::ranges::binary_search(dissenters, i)) continue;
    hang.victims.push_back(ranks[i]);
    usual = i;
  }
  for (const size_t i : dissenters) {
    const auto other = std::ranges::find_if(operations, [&](const Operation& operation) {
      return operation.function != operations[i].function;
    });
    hang.origins.push_back({.rank = ranks[i],
                            .state = HangOrigin::State::kDiffers,
                            .awaited = {&group, usual ? operations[*usual] : *other},
                            .own = PlacedOperation{&group, operations[i]}});
  }
  return hang;
}

// Where collectives are numbered in one series, the same number must have the same function.
std::optional<Hang> CompareNumbered(const Group& group) {
  struct Tally {
    Function function = Function::kUnknown;
    bool shared = false;
    bool differs = false;
  };
  std::map<uint64_t, Tally> tallies;
  for (const auto& [number, member] : group.members) {
    uint64_t sequence = member.progress->first_function_sequence();
    auto next = tallies.lower_bound(sequence);
    for (const Function function : member.progress->functions()) {
      const auto place = tallies.try_emplace(next, sequence++);
      next = std::next(place);
      Tally& tally = place->second;
      if (function == Function::kUnknown) continue;
      if (tally.function == Function::kUnknown) {
        tally.function = function;
      } else {
        tally.shared = true;
        tally.differs |= tally.function != function;
      }
    }
  }
  const auto differs = [](const auto& entry) { return entry.second.differs; };
  const auto differing = std::ranges::count_if(tallies, differs);
  const auto shared =
      std::ranges::count_if(tallies, [](const auto& entry) { return entry.second.shared; });
  // A job cannot run on with many of them different: then it is the numbering that is off.
  if (differing == 0 || differing * 4 > shared) return std::nullopt;

  const uint64_t sequence = std::ranges::find_if(tallies, differs)->first;
  std::vector<size_t> ranks;
  std::vector<Operation> operations;
  std::vector<uint64_t> values;
  for (const auto& [number, member] : group.members) {
    const std::vector<Function>& functions = member.progress->functions();
    const uint64_t place = sequence - member.progress->first_function_sequence();
    if (place >= functions.size() || functions[place] == Function::kUnknown) continue;
    ranks.push_back(member.rank);
    operations.push_back({.sequence = sequence, .function = functions[place]});
    values.push_back(static_cast<uint64_t>(functions[place]));
  }
  return DescribeMismatch(group, ranks, operations, Dissenters(values));
}

// Where each function has its own series, ranks that end with as many collectives as each other
// must have as many of each function.
std::optional<Hang> CompareTotals(const ConnectedRanks& job, const Group& group) {
  using Counts = std::array<uint64_t, kFunctionCount>;
  std::vector<size_t> ranks;
  std::vector<Counts> counts;
  std::vector<uint64_t> values;
  Counts fewest;
  fewest.fill(UINT64_MAX);
  const auto total = [](const Counts& own) { return std::reduce(own.begin(), own.end()); };
  for (const auto& [number, member] : group.members) {
    const std::optional<SignOfLife>& life = job.ranks[member.rank].process->life();
    if (!life || !(life->exited || member.progress->end()) || life->operations_lost > 0) {
      return std::nullopt;
    }
    Counts& own = counts.emplace_back();
    uint64_t value = 0;
    for (int series = 0; series < kFunctionCount; ++series) {
      const auto function = static_cast<Function>(series);
      own[series] = IsPointToPoint(function) ? 0 : member.progress->Issued(function, -1);
      fewest[series] = std::min(fewest[series], own[series]);
      value = HashCombine(value, own[series]);
    }
    if (total(own) != total(counts.front())) return std::nullopt;
    ranks.push_back(member.rank);
    values.push_back(value);
  }
  const std::vector<size_t> dissenters = Dissenters(values);
  if (dissenters.empty()) return std::nullopt;
  std::vector<Operation> extras;
  for (const Counts& own : counts) {
    const auto series = std::ranges::mismatch(own, fewest).in1 - own.begin();
    extras.push_back({.sequence = kUnknownSequence, .function = static_cast<Function>(series)});
  }
  const auto like_first = [&](const Operation& extra) { return extra == extras.front(); };
  if (std::ranges::all_of(extras, like_first)) return std::nullopt;
  return DescribeMismatch(group, ranks, extras, dissenters);
}

}  // namespace

std::vector<size_t> Dissenters(const std::vector<uint64_t>& values) {
  std::map<uint64_t, size_t> counts;
  size_t most = 0;
  for (const uint64_t value : values) most = std::max(most, ++counts[value]);
  const bool tied =
      std::ranges::count_if(counts, [&](const auto& entry) { return entry.second == most; }) > 1;
  std::vector<size_t> dissenters;
  for (size_t i = 0; i < values.size(); ++i) {
    if (tied || counts[values[i]] < most) dissenters.push_back(i);
  }
  return dissenters;
}

std::optional<Hang> FindPastMismatch(const ConnectedRanks& job) {
  for (const auto& [id, group] : job.groups) {
    if (group.members.size() < 2) continue;
    std::optional<Hang> hang = group.communicator->sequence_spans_functions
                                   ? CompareNumbered(group)
                                   : CompareTotals(job, group);
    if (hang) return hang;
  }
  return std::nullopt;
}

}  // namespace laggard
