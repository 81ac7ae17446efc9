#include "import/end_alignment.h"

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "base/time.h"

namespace laggard {
namespace {

constexpr double kLeastAgreeingShare = 0.8;
constexpr size_t kLongestFinalDisagreement = 3;
constexpr size_t kLeastEvidence = 3;
// A free difference of clocks makes chance agreement easier.
constexpr size_t kLeastEvidenceWithSkew = 8;
constexpr int64_t kFarthestBlindShift = 16;
constexpr int64_t kEndToleranceNs = 100 * kMicrosecondNs;
constexpr int64_t kSameHostSkewNs = 5 * kMillisecondNs;
constexpr double kClockDrift = 20e-6;
constexpr int64_t kMostPairsCompared = 512;

using Operations = std::span<const Operation* const>;

struct Pair {
  const Operation* one;
  const Operation* other;

  int64_t end_difference_ns() const { return other->end_ns - one->end_ns; }
};

bool IsNamed(Function function) {
  return function != Function::kUnknown && function != Function::kSendRecv;
}

bool Contradict(const Operation& one, const Operation& other) {
  if (IsPointToPoint(one.function) && IsPointToPoint(other.function))
    return one.bytes != other.bytes;
  if (one.function != other.function) return IsNamed(one.function) && IsNamed(other.function);
  return one.function == Function::kAllReduce && one.bytes != 0 && other.bytes != 0 &&
         one.bytes != other.bytes;
}

// The pairs that can speak for or against a shift. A Broadcast ends at no common time.
std::vector<Pair> Evidence(Operations reference, Operations other, int64_t shift) {
  std::vector<Pair> pairs;
  const int64_t end = std::min(std::ssize(other), std::ssize(reference) - shift);
  const int64_t step = (end / kMostPairsCompared) | 1;
  for (int64_t i = std::max<int64_t>(0, -shift); i < end; i += step) {
    const Pair pair{reference[i + shift], other[i]};
    if (IsSynchronising(pair.one->function) || IsSynchronising(pair.other->function) ||
        IsPointToPoint(pair.one->function) || Contradict(*pair.one, *pair.other)) {
      pairs.push_back(pair);
    }
  }
  return pairs;
}

bool Agree(const std::vector<Pair>& pairs, int64_t skew_ns, const AlignmentRules& rules) {
  const auto agrees = [&](const Pair& pair) {
    if (Contradict(*pair.one, *pair.other)) return false;
    const int64_t late_ns = pair.end_difference_ns() - skew_ns;
    const int64_t one_ns = pair.one->end_ns - pair.one->start_ns;
    const int64_t other_ns = pair.other->end_ns - pair.other->start_ns;
    const int64_t from_middle_ns = pair.one->end_ns - pairs[pairs.size() / 2].one->end_ns;
    const double slack_ns = kEndToleranceNs + kClockDrift * std::abs(from_middle_ns);
    if (rules.overlap_is_enough)
      return late_ns <= other_ns + slack_ns && -late_ns <= one_ns + slack_ns;
    return std::abs(late_ns) <= slack_ns + 0.25 * std::min(one_ns, other_ns);
  };
  // After a kernel that the profiler missed, nothing agrees any more.
  const bool ends_in_disagreement =
      pairs.size() > kLongestFinalDisagreement &&
      std::none_of(pairs.end() - kLongestFinalDisagreement - 1, pairs.end(), agrees);
  return !ends_in_disagreement &&
         std::ranges::count_if(pairs, agrees) >= kLeastAgreeingShare * pairs.size();
}

int64_t MedianSkewNs(std::vector<Pair> pairs) {
  const auto middle = pairs.begin() + pairs.size() / 2;
  std::ranges::nth_element(pairs, middle, {}, &Pair::end_difference_ns);
  return middle->end_difference_ns();
}

// The shift that most operations would have if the clocks agreed.
int64_t ShiftByNearestEnd(Operations reference, Operations other) {
  std::vector<int64_t> shifts;
  for (int64_t i = 0; i < std::ssize(other); i += std::ssize(other) / kMostPairsCompared + 1) {
    const int64_t end_ns = other[i]->end_ns;
    auto nearest = std::ranges::lower_bound(reference, end_ns, {}, &Operation::end_ns);
    if (nearest == reference.end() ||
        (nearest != reference.begin() &&
         end_ns - nearest[-1]->end_ns < nearest[0]->end_ns - end_ns)) {
      --nearest;
    }
    const Operation& found = **nearest;
    if (found.start_ns <= end_ns && other[i]->start_ns <= found.end_ns) {
      shifts.push_back(nearest - reference.begin() - i);
    }
  }
  std::ranges::sort(shifts);
  return shifts.empty() ? 0 : shifts[shifts.size() / 2];
}

}  // namespace

std::optional<int64_t> AlignByEnds(Operations reference, Operations other, AlignmentRules rules) {
  if (reference.empty() || other.empty()) return std::nullopt;
  const auto fits = [&](int64_t shift, bool with_skew) {
    const std::vector<Pair> pairs = Evidence(reference, other, shift);
    const bool is_presumed = shift == 0 && rules.presumed_related;
    if (!is_presumed && pairs.size() < (with_skew ? kLeastEvidenceWithSkew : kLeastEvidence))
      return false;
    const int64_t skew_ns = with_skew && !pairs.empty() ? MedianSkewNs(pairs) : 0;
    return (!rules.same_host || std::abs(skew_ns) <= kSameHostSkewNs) &&
           Agree(pairs, skew_ns, rules);
  };
  // In a regular job a shift by one step looks like a difference of clocks, so that comes last.
  if (fits(0, /*with_skew=*/false)) return 0;
  const int64_t nearest = ShiftByNearestEnd(reference, other);
  if (nearest != 0 && fits(nearest, /*with_skew=*/false)) return nearest;
  if (fits(0, /*with_skew=*/true)) return 0;
  if (!rules.presumed_related) return std::nullopt;
  for (int64_t distance = 0; distance <= kFarthestBlindShift; ++distance) {
    for (const int64_t shift : {distance, -distance, nearest + distance, nearest - distance}) {
      if (shift != 0 && fits(shift, /*with_skew=*/true)) return shift;
    }
  }
  return std::nullopt;
}

}  // namespace laggard
