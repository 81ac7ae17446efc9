#include "import/pair_counter.h"

#include <algorithm>
#include <optional>
#include <span>
#include <utility>

namespace laggard {
namespace {

constexpr int32_t kLost = -1;
// Two steps of a pipeline with 128 micro-batches.
constexpr size_t kContext = 512;
constexpr uint64_t kLongestShortLoss = 16;
// Matches that make a pattern believable: one that nothing contradicts, and one that breaks off.
constexpr int64_t kLeastUnbrokenMatches = 4;
constexpr int64_t kLeastBrokenMatches = 24;

// How well the surroundings of two positions agree.
struct Agreement {
  int64_t before = 0;
  int64_t after = 0;
  bool broken = false;

  // A product, because a pattern that holds on both sides beats a longer one on one side.
  int64_t score() const { return (before + 1) * (after + 1); }
};

Agreement Compare(std::span<const int32_t> kinds, int64_t one, int64_t other) {
  Agreement agreement;
  const auto extend = [&](int64_t step, int64_t& matches) {
    for (int64_t a = one + step, b = other + step;
         std::min(a, b) >= 0 && std::max(a, b) < std::ssize(kinds); a += step, b += step) {
      if (kinds[a] == kLost || kinds[b] == kLost) continue;
      if (kinds[a] != kinds[b]) {
        agreement.broken = true;
        return;
      }
      ++matches;
    }
  };
  extend(-1, agreement.before);
  extend(1, agreement.after);
  return agreement;
}

// The kind at the position whose surroundings are most like those of `lost`, if no other kind has
// nearly as good a claim.
std::optional<int32_t> Infer(std::span<const int32_t> kinds, int64_t lost) {
  int32_t best_kind = kLost;
  Agreement best;
  int64_t rival_score = 0;
  // Nearest first: the step's own length is met early, and then nothing can beat it.
  for (int64_t distance = 1; distance < std::ssize(kinds); ++distance) {
    for (const int64_t other : {lost - distance, lost + distance}) {
      if (other < 0 || other >= std::ssize(kinds) || kinds[other] == kLost) continue;
      const Agreement agreement = Compare(kinds, lost, other);
      if (!agreement.broken && agreement.before + agreement.after >= std::ssize(kinds) * 2 / 3) {
        return kinds[other];
      }
      if (best_kind == kLost || agreement.score() > best.score()) {
        if (best_kind != kLost && kinds[other] != best_kind) rival_score = best.score();
        best_kind = kinds[other];
        best = agreement;
      } else if (kinds[other] != best_kind) {
        rival_score = std::max(rival_score, agreement.score());
      }
    }
  }
  const int64_t matches = best.before + best.after;
  const bool convincing = best.broken
                              ? matches >= kLeastBrokenMatches && best.score() >= 2 * rival_score
                              : matches >= kLeastUnbrokenMatches && best.score() > rival_score;
  return convincing ? std::optional(best_kind) : std::nullopt;
}

// The shortest cycle of which `kinds` is three turns or more; empty if there is none.
std::vector<int32_t> FindCycle(std::span<const int32_t> kinds) {
  for (size_t length = 1; length * 3 <= kinds.size(); ++length) {
    std::vector<int32_t> cycle(length, kLost);
    size_t at = 0;
    for (; at < kinds.size(); ++at) {
      int32_t& kind = cycle[at % length];
      if (kind == kLost) kind = kinds[at];
      if (kinds[at] != kLost && kinds[at] != kind) break;
    }
    if (at == kinds.size() && std::ranges::count(cycle, kLost) == 0) return cycle;
  }
  return {};
}

}  // namespace

void PairCounter::Observe(uint64_t count, Function function, int32_t peer) {
  if (gave_up_ || count < next_count_) return;
  const auto place = std::ranges::upper_bound(ahead_, count, {}, &Observed::count);
  ahead_.insert(place, {count, 2 * peer + (function == Function::kSend)});
}

bool PairCounter::WantsContext(uint64_t count) const {
  return !gave_up_ && count > next_count_ && ahead_.back().count < count + kContext;
}

uint64_t PairCounter::Sequence(uint64_t count) {
  if (gave_up_ || count < next_count_) return kUnknownSequence;
  while (ahead_[ahead_begin_].count < count) ++ahead_begin_;
  if (count > next_count_) {
    gave_up_ =
        !(count - next_count_ <= kLongestShortLoss ? FillShortLoss(count) : FillLongLoss(count));
    if (gave_up_) return kUnknownSequence;
  }
  const uint64_t sequence = Advance(ahead_[ahead_begin_++].kind);
  if (ahead_begin_ * 2 >= ahead_.size()) {
    ahead_.erase(ahead_.begin(), ahead_.begin() + std::exchange(ahead_begin_, 0));
  }
  return sequence;
}

std::vector<PairCounter::Kind> PairCounter::KindsFrom(uint64_t count) const {
  std::vector<Kind> kinds;
  for (const Observed& observed : std::span(ahead_).subspan(ahead_begin_)) {
    if (observed.count >= count + kContext) break;
    kinds.resize(observed.count - count + 1, kLost);
    kinds.back() = observed.kind;
  }
  return kinds;
}

bool PairCounter::FillShortLoss(uint64_t count) {
  const std::vector<Kind> later = KindsFrom(next_count_);
  std::vector<Kind> kinds(history_.end() - std::min(history_.size(), kContext), history_.end());
  size_t lost = kinds.size();
  kinds.insert(kinds.end(), later.begin(), later.end());
  for (; next_count_ < count; ++lost) {
    const std::optional<Kind> kind = Infer(kinds, lost);
    if (!kind) return false;
    kinds[lost] = *kind;
    Advance(*kind);
  }
  return true;
}

// A ring that overflowed loses thousands at once. Only a strict cycle can bridge that.
bool PairCounter::FillLongLoss(uint64_t count) {
  const std::vector<Kind> cycle = FindCycle(KindsFrom(count));
  if (cycle.empty()) return false;
  const uint64_t lost = count - next_count_;
  const auto kind_before = [&](uint64_t distance) {
    return cycle[cycle.size() - 1 - (distance - 1) % cycle.size()];
  };
  for (size_t back = 1; back <= std::min(history_.size(), kContext / 2); ++back) {
    if (history_[history_.size() - back] != kind_before(lost + back)) return false;
  }
  for (uint64_t distance = 1; distance <= cycle.size(); ++distance) {
    totals_[kind_before(distance)] += lost / cycle.size() + (distance <= lost % cycle.size());
  }
  history_.clear();
  next_count_ = count;
  return true;
}

uint64_t PairCounter::Advance(Kind kind) {
  if (history_.size() == 2 * kContext)
    history_.erase(history_.begin(), history_.begin() + kContext);
  history_.push_back(kind);
  ++next_count_;
  return totals_[kind]++;
}

}  // namespace laggard
