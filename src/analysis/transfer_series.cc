#include "analysis/transfer_series.h"

#include <algorithm>

#include "analysis/statistics.h"
#include "base/time.h"

namespace laggard {
namespace {

constexpr size_t kReservoirSize = 64;
constexpr size_t kRecentTransfers = 31;
constexpr size_t kFewestForNormal = 3;
constexpr size_t kTransfersToConfirm = 5;
constexpr uint32_t kTransfersToRecover = 4;
// A run that stays short of an episode for this long is a mild change, and the new normal.
constexpr uint64_t kLongestUnconfirmedRun = 64;
constexpr size_t kMostEpisodes = 32;

}  // namespace

void Reservoir::Add(float value) {
  if ((count_++ & (stride_ - 1)) != 0) return;
  if (values_.size() == kReservoirSize) {
    for (size_t i = 0; i < kReservoirSize / 2; ++i) values_[i] = values_[2 * i];
    values_.resize(kReservoirSize / 2);
    stride_ *= 2;
  }
  values_.push_back(value);
}

double Reservoir::Median() const { return laggard::Median(values_); }

void TransferSeries::Add(int64_t end_ns, double transfer_s, double slow_ratio) {
  if (all_.count() == 0) first_ns_ = end_ns;
  last_ns_ = end_ns;
  all_.Add(transfer_s);
  // A run holds on through transfers that are only half as slow, so noise does not split it.
  if (normal_s_ > 0 && transfer_s >= normal_s_ * (1 + slow_ratio) / 2) {
    ExtendRun(end_ns, transfer_s, slow_ratio);
    return;
  }
  if (run_ && ++run_->normal_in_a_row >= (run_->confirmed ? kTransfersToRecover : 2))
    CloseRun(slow_ratio);
  if (!run_) Learn(transfer_s);
}

void TransferSeries::Learn(double transfer_s) {
  if (recent_s_.size() < kRecentTransfers) recent_s_.push_back(0);
  recent_s_[learned_++ % kRecentTransfers] = transfer_s;
  if (learned_ >= kFewestForNormal && (learned_ < 8 || learned_ % (learned_ < 64 ? 8 : 32) == 0))
    normal_s_ = Median(recent_s_);
}

void TransferSeries::ExtendRun(int64_t end_ns, double transfer_s, double slow_ratio) {
  if (!run_)
    run_ = Run{
        {.start_ns = end_ns - static_cast<int64_t>(transfer_s * kSecondNs), .normal_s = normal_s_}};
  Run& run = *run_;
  run.normal_in_a_row = 0;
  run.episode.end_ns = end_ns;
  run.episode.extra_s += transfer_s - normal_s_;
  run.latest_ratios.resize(kTransfersToConfirm);
  run.latest_ratios[run.ratios.count() % kTransfersToConfirm] = transfer_s / normal_s_;
  run.ratios.Add(transfer_s / normal_s_);
  if (run.ratios.count() < kTransfersToConfirm) return;
  run.episode.worst_time_ratio =
      std::max<double>(run.episode.worst_time_ratio, Median(run.latest_ratios));
  run.confirmed = run.confirmed || run.ratios.Median() >= slow_ratio;
  if (run.confirmed || run.ratios.count() < kLongestUnconfirmedRun) return;
  normal_s_ *= run.ratios.Median();
  std::ranges::fill(recent_s_, normal_s_);
  run_.reset();
}

void TransferSeries::CloseRun(double slow_ratio) {
  if (in_episode() && run_->ratios.Median() >= slow_ratio) {
    run_->episode.transfers = run_->ratios.count();
    run_->episode.time_ratio = run_->ratios.Median();
    run_->episode.worst_time_ratio =
        std::max(run_->episode.worst_time_ratio, run_->episode.time_ratio);
    if (episodes_.size() == kMostEpisodes)
      episodes_.erase(std::ranges::min_element(episodes_, {}, &SlowEpisode::extra_s));
    episodes_.push_back(run_->episode);
  }
  run_.reset();
}

void TransferSeries::AddLost(double seconds) {
  if (in_episode()) {
    run_->episode.lost_s += seconds;
  } else if (!episodes_.empty()) {
    episodes_.back().lost_s += seconds;
  }
}

}  // namespace laggard
