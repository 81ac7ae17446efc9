#include "analysis/lateness.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

#include "analysis/statistics.h"

namespace laggard {
namespace {

constexpr size_t kFewestSteps = 5;  // more than any warm-up
constexpr size_t kFewestPauses = 4;
constexpr size_t kFewestSpells = 3;
constexpr double kSpillRatio = 8;
constexpr size_t kQuietSpacings = 4;
// A run must also last this share of the table, or this long.
constexpr double kShortestRunShare = 0.05;
constexpr double kLongEnoughRunS = 10;
// A trace of a few steps gets a verdict only if a rank is this late in every one.
constexpr double kOverwhelmingShare = 0.25;
constexpr double kFalseAlarmChance = 1e-3;  // per table
constexpr size_t kMostNoiseSamples = 8192;
constexpr size_t kPeersSampled = 64;

// The chance of at least `hits` in `trials`.
double BinomialTail(size_t hits, size_t trials, double chance) {
  if (hits <= trials * chance) return 1;
  double log_term = hits * std::log(chance) + (trials - hits) * std::log1p(-chance);
  for (size_t i = 0; i < hits; ++i) log_term += std::log(static_cast<double>(trials - i) / (i + 1));
  double tail = 0;
  double term = std::exp(log_term);
  for (size_t k = hits; k <= trials && term > tail * 1e-6; ++k) {
    tail += term;
    term *= (trials - k) / (k + 1.0) * chance / (1 - chance);
  }
  return tail;
}

double Rate(size_t hits, size_t trials) { return (hits + 1.0) / (trials + 2.0); }

struct Range {
  size_t first = 0;
  size_t end = 0;

  size_t size() const { return end - first; }
};

// The runs of neighbouring steps: one long pause may spill over several.
size_t CountSpells(const std::vector<uint32_t>& steps) {
  size_t spells = 0;
  for (size_t i = 0; i < steps.size(); ++i)
    spells += i == 0 || steps[i] != steps[i - 1] + 1 ? 1 : 0;
  return spells;
}

// Frequent pauses come several in a row by chance, and then look like steady runs.
bool AreMorePauses(const std::vector<LateRun>& steady, const LateRun& pauses) {
  double steady_s = 0;
  for (const LateRun& run : steady) steady_s += run.excess_s;
  return pauses.late_steps.size() >= 3 && pauses.excess_s * 4 >= steady_s;
}

class RunFinder {
 public:
  RunFinder(const ExcessTable& table, double min_share)
      : table_(table), min_share_(min_share), judged_{table.first, table.end} {
    std::vector<double> changes;
    const size_t stride = 1 + table.rows * judged_.size() / kMostNoiseSamples;
    for (size_t cell = 0; cell < table.rows * (judged_.size() - 1); cell += stride) {
      const size_t row = cell / (judged_.size() - 1);
      const size_t step = judged_.first + cell % (judged_.size() - 1);
      changes.push_back(std::abs(Share(row, step + 1) - Share(row, step)));
    }
    noise_ = 1.05 * MedianInPlace(changes);
    quiet_noise_ = std::min(noise_, 2.3 * QuantileInPlace(changes, 0.25));
    shortest_run_s_ = std::min(kShortestRunShare * Seconds(judged_), kLongEnoughRunS);
  }

  std::vector<LateRun> Find() {
    std::vector<std::vector<Range>> candidates(table_.rows);
    is_candidate_.resize(table_.rows);
    for (size_t row = 0; row < table_.rows; ++row) {
      candidates[row] = SteadyCandidates(row);
      is_candidate_[row] = !candidates[row].empty();
    }
    std::vector<LateRun> runs;
    for (uint32_t row = 0; row < table_.rows; ++row) {
      std::vector<LateRun> steady;
      std::vector<bool> explained;
      for (const Range& range : candidates[row]) {
        if (!StandsOut(row, range)) continue;
        std::vector<uint32_t> steps(range.size());
        std::iota(steps.begin(), steps.end(), range.first);
        explained.resize(judged_.end);
        for (const uint32_t step : steps) explained[step] = true;
        steady.push_back(MakeRun(row, Pattern::kSteady, range, std::move(steps)));
      }
      std::optional<LateRun> pauses = FindPauses(row, explained);
      if (pauses && !steady.empty() && AreMorePauses(steady, *pauses)) {
        if (std::optional<LateRun> all = FindPauses(row, {}); all && !all->tentative) {
          pauses = std::move(all);
          steady.clear();
        }
      }
      runs.insert(runs.end(), steady.begin(), steady.end());
      if (pauses) runs.push_back(std::move(*pauses));
    }
    return runs;
  }

 private:
  double Share(size_t row, size_t step) const {
    return table_.step_s[step] > 0 ? table_.At(row, step) / table_.step_s[step] : 0;
  }

  double Seconds(Range range) const {
    return std::accumulate(table_.step_s.begin() + range.first, table_.step_s.begin() + range.end,
                           0.0);
  }

  double MedianShare(size_t row, Range range) const {
    std::vector<double> shares;
    for (size_t step = range.first; step < range.end; ++step) shares.push_back(Share(row, step));
    return MedianInPlace(shares);
  }

  size_t CountAbove(size_t row, Range range, double share) const {
    size_t count = 0;
    for (size_t step = range.first; step < range.end; ++step)
      count += Share(row, step) > share ? 1 : 0;
    return count;
  }

  // The stretch in which the row is most consistently above `share`. No step counts for more than
  // one, so a single long pause makes no run.
  Range BestStretch(size_t row, Range within, double share) const {
    Range best{within.first, within.first};
    double best_score = 0;
    double score = 0;
    size_t first = within.first;
    for (size_t step = within.first; step < within.end; ++step) {
      score += std::clamp(Share(row, step) / share - 1, -1.0, 1.0);
      if (score <= 0) {
        score = 0;
        first = step + 1;
      } else if (score > best_score) {
        best_score = score;
        best = {first, step + 1};
      }
    }
    return best;
  }

  bool IsShortTrace() const { return judged_.size() < kFewestSteps; }

  bool IsLate(size_t row, Range range) const {
    if (IsShortTrace()) {
      return range.size() == judged_.size() &&
             CountAbove(row, range, std::max(kOverwhelmingShare, 4 * noise_)) == range.size();
    }
    if (range.size() < kFewestSteps || CountAbove(row, range, 0) * 4 < range.size() * 3 ||
        Seconds(range) < shortest_run_s_)
      return false;
    const double share = MedianShare(row, range);
    // One long pause may spill over a few steps.
    if (range.size() < 2 * kFewestSteps && CountAbove(row, range, kSpillRatio * share) > 1)
      return false;
    return share >= 0.9 * min_share_ && share * std::sqrt(range.size()) >= 5 * noise_;
  }

  std::vector<Range> SteadyCandidates(size_t row) const {
    std::vector<Range> found;
    std::vector<Range> unsearched = {judged_};
    while (!unsearched.empty()) {
      const Range within = unsearched.back();
      unsearched.pop_back();
      const double least_share = std::max(min_share_ / 2, 1.5 * noise_);
      Range range = BestStretch(row, within, least_share);
      // A rank that is always a little slow hides its bad spell in one long stretch.
      if (range.size() >= kFewestSteps && !IsLate(row, range))
        range = BestStretch(row, within, 3 * least_share);
      if (!IsLate(row, range)) continue;
      range = BestStretch(row, within, MedianShare(row, range) / 2);
      if (!IsLate(row, range)) continue;
      found.push_back(range);
      unsearched.insert(unsearched.end(), {{within.first, range.first}, {range.end, within.end}});
    }
    // Under heavy noise a steady lag shows only over the whole table.
    const bool weak = found.empty() || MedianShare(row, found.front()) < 4 * noise_;
    if (weak && CountAbove(row, judged_, 0.9 * min_share_) * 2 >= judged_.size() &&
        IsLate(row, judged_))
      return {judged_};
    return found;
  }

  // How often the rows that `counts` accepts exceed `share`: the hits, and the steps looked at.
  template <typename Predicate>
  std::pair<size_t, size_t> PeerRate(double share, Predicate counts) const {
    std::pair<size_t, size_t> rate;
    for (size_t peer = 0; peer < table_.rows; peer += (table_.rows / kPeersSampled) | 1) {
      if (!counts(peer)) continue;
      rate.first += CountAbove(peer, judged_, share);
      rate.second += judged_.size();
    }
    return rate;
  }

  // Noise need not be normal, so the run must also be unlikely by the peers' own record, and the
  // rank must be an outlier rather than the last of a spread.
  bool StandsOut(size_t row, Range range) const {
    if (IsShortTrace()) return true;
    const double share = MedianShare(row, range);
    // Where nearly all have a run at some time, those that have none now are the yardstick.
    const bool common = std::ranges::count(is_candidate_, false) * 4 < std::ssize(is_candidate_);
    const auto [hits, steps] = PeerRate(share / 2, [&](size_t peer) {
      return common ? MedianShare(peer, range) < share / 2 : !is_candidate_[peer];
    });
    const double tries = table_.rows * (1.0 + judged_.size() - range.size());
    if (steps > 0 &&
        BinomialTail(CountAbove(row, range, share / 2), range.size(), Rate(hits, steps)) * tries >
            kFalseAlarmChance)
      return false;
    std::vector<double> peer_shares;
    for (size_t peer = 0; peer < table_.rows; peer += (table_.rows / kPeersSampled) | 1) {
      if (!is_candidate_[peer]) peer_shares.push_back(MedianShare(peer, range));
    }
    return peer_shares.size() < 5 || share >= 3 * RobustSpread(std::move(peer_shares));
  }

  std::optional<LateRun> FindPauses(uint32_t row, const std::vector<bool>& explained) const {
    const double share = std::max(2 * min_share_, 4 * quiet_noise_);
    std::vector<uint32_t> steps;
    for (size_t step = judged_.first; step < judged_.end; ++step) {
      if (Share(row, step) > share && (explained.empty() || !explained[step]))
        steps.push_back(step);
    }
    if (steps.empty()) return std::nullopt;
    // The last pause is followed by its share of quiet steps too.
    const size_t spacing =
        steps.size() < 2 ? 1
                         : (steps.back() - steps.front() + steps.size() - 2) / (steps.size() - 1);
    Range range{steps.front() - std::min<size_t>(spacing / 2, steps.front() - judged_.first),
                std::min(judged_.end, steps.back() + (spacing + 1) / 2)};
    // A quiet stretch that chance explains is no sign that the pauses began or ended.
    if (steps.front() - judged_.first <= kQuietSpacings * spacing) range.first = judged_.first;
    if (judged_.end - steps.back() <= kQuietSpacings * spacing) range.end = judged_.end;
    LateRun run = MakeRun(row, Pattern::kPauses, range, std::move(steps));
    run.tentative =
        run.late_steps.size() < kFewestPauses || CountSpells(run.late_steps) < kFewestSpells;
    if (run.tentative) return run;
    // The ranks of one host may pause together, so other hosts are the yardstick if there are any.
    auto rate = PeerRate(share, [&](size_t peer) {
      return table_.hosts[peer] != table_.hosts[row] && !is_candidate_[peer];
    });
    if (rate.second == 0) rate = PeerRate(share, [&](size_t peer) { return peer != row; });
    run.tentative = !PausesStandOut(run.late_steps.size(), judged_.size(), rate.first, rate.second,
                                    table_.rows) ||
                    Seconds(range) < shortest_run_s_;
    return run;
  }

  LateRun MakeRun(uint32_t row, Pattern pattern, Range range, std::vector<uint32_t> steps) const {
    LateRun run{row, pattern, static_cast<uint32_t>(range.first), static_cast<uint32_t>(range.end),
                std::move(steps)};
    for (const uint32_t step : run.late_steps) run.excess_s += std::max(0.0F, table_.At(row, step));
    return run;
  }

  const ExcessTable& table_;
  double min_share_;
  Range judged_;
  double noise_ = 0;        // of one step's share
  double quiet_noise_ = 0;  // the same, even if half of the steps hold a pause
  double shortest_run_s_ = 0;
  std::vector<bool> is_candidate_;
};

}  // namespace

void ExcessTable::CentreOnPeers() {
  if (rows < 2) return;
  std::vector<float> values(rows);
  const auto middle =
      values.begin() + static_cast<std::ptrdiff_t>((rows - 2) * ReferenceShare(rows));
  for (size_t step = 0; step < step_s.size(); ++step) {
    for (size_t row = 0; row < rows; ++row) values[row] = At(row, step);
    std::nth_element(values.begin(), middle, values.end());
    const float above_middle = *std::min_element(middle + 1, values.end());
    for (size_t row = 0; row < rows; ++row)
      Row(row)[step] -= At(row, step) <= *middle ? above_middle : *middle;
  }
}

std::vector<LateRun> FindLateRuns(const ExcessTable& table, double min_share) {
  if (table.rows < 2 || table.end < table.first + kFewestStepsOfTrace) return {};
  return RunFinder(table, std::max(min_share, 1e-4)).Find();
}

bool PausesStandOut(size_t pauses, size_t steps, size_t peer_pauses, size_t peer_steps,
                    size_t ranks) {
  return pauses >= kFewestPauses &&
         BinomialTail(pauses, steps, Rate(peer_pauses, peer_steps)) * ranks < kFalseAlarmChance;
}

}  // namespace laggard
