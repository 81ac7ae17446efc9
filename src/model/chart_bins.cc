#include "model/chart_bins.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>

namespace laggard {
namespace {

LatenessBin Join(std::span<const LatenessBin> bins) {
  LatenessBin joined{bins.front().start_ns, bins.front().end_ns};
  std::vector<double> sums;
  std::vector<double> weights;
  for (const LatenessBin& bin : bins) {
    joined.end_ns = std::max(joined.end_ns, bin.end_ns);
    sums.resize(std::max(sums.size(), bin.by_rank.size()));
    weights.resize(sums.size());
    const double weight = std::max(1.0, static_cast<double>(bin.end_ns) - bin.start_ns);
    for (size_t rank = 0; rank < bin.by_rank.size(); ++rank) {
      if (bin.by_rank[rank] == LatenessBin::kUnknown) continue;
      sums[rank] += weight * bin.by_rank[rank];
      weights[rank] += weight;
    }
  }
  joined.by_rank.assign(sums.size(), LatenessBin::kUnknown);
  for (size_t rank = 0; rank < sums.size(); ++rank) {
    if (weights[rank] > 0)
      joined.by_rank[rank] = static_cast<int16_t>(std::lround(sums[rank] / weights[rank]));
  }
  return joined;
}

DurationBin Join(std::span<const DurationBin> bins) {
  DurationBin joined{bins.front().start_ns, bins.front().end_ns};
  for (const DurationBin& bin : bins) {
    joined.end_ns = std::max(joined.end_ns, bin.end_ns);
    joined.count += bin.count;
    joined.total_s += bin.total_s;
    joined.longest_s = std::max(joined.longest_s, bin.longest_s);
    if (bin.normal_s > 0) joined.normal_s = bin.normal_s;
  }
  return joined;
}

// The stretches are powers of two from the epoch, so those of a longer job hold the earlier whole.
template <typename Bin>
void CoarsenBins(std::vector<Bin>& bins, size_t most) {
  if (bins.size() <= most) return;
  std::ranges::stable_sort(bins, {}, &Bin::start_ns);
  const uint64_t span_ns =
      static_cast<uint64_t>(bins.back().start_ns) - static_cast<uint64_t>(bins.front().start_ns);
  // A quarter is left free, so that this is seldom needed.
  const int shift =
      std::min<int>(63, std::bit_width(span_ns / std::max<size_t>(1, most * 3 / 4 - 1)));
  std::vector<Bin> joined;
  for (size_t first = 0, end = 0; first < bins.size(); first = end) {
    while (end < bins.size() && bins[end].start_ns >> shift == bins[first].start_ns >> shift) ++end;
    joined.push_back(end - first == 1
                         ? std::move(bins[first])
                         : Join(std::span<const Bin>(bins).subspan(first, end - first)));
  }
  bins = std::move(joined);
}

template <typename Bin>
void AppendBins(const std::vector<Bin>& later, std::vector<Bin>& bins) {
  bins.insert(bins.end(), later.begin(), later.end());
}

}  // namespace

void Coarsen(std::vector<LatenessBin>& bins, size_t most) { CoarsenBins(bins, most); }
void Coarsen(std::vector<DurationBin>& bins, size_t most) { CoarsenBins(bins, most); }

void AppendWindow(const WindowSummary& later, WindowSummary& whole) {
  if (later.end_ns != 0) {
    whole.start_ns = whole.end_ns == 0 ? later.start_ns : std::min(whole.start_ns, later.start_ns);
    whole.end_ns = std::max(whole.end_ns, later.end_ns);
  }
  ++whole.number;
  AppendBins(later.lateness, whole.lateness);
  AppendBins(later.steps, whole.steps);
  for (const TransferChart& chart : later.transfers) {
    const auto own = std::ranges::find(whole.transfers, chart.number, &TransferChart::number);
    if (own == whole.transfers.end()) {
      whole.transfers.push_back(chart);
    } else {
      own->extra_s += chart.extra_s;
      AppendBins(chart.bins, own->bins);
    }
  }
}

size_t MostLatenessBins(size_t ranks) {
  constexpr size_t kMostCells = 1 << 18;
  return std::clamp<size_t>(kMostCells / std::max<size_t>(1, ranks), 96, 1024);
}

}  // namespace laggard
