#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <utility>
#include <vector>

#include "analysis/job_layout.h"
#include "analysis/matching.h"
#include "analysis/transfer_series.h"

namespace laggard {

// The transfers of one collective, or between one pair of ranks, at about one size.
struct Traffic {
  uint32_t communicator = 0;
  uint32_t lane = kNone;  // kNone for an all-to-all made of Sends
  Function function = Function::kUnknown;
  uint64_t bytes = 0;  // other sizes are scaled to this one
  // Most of its transfers lack a rank's record, so they may hold the wait for that rank.
  bool partial = false;
  TransferSeries series;
};

// Sizes of one class are within a fifth of each other.
uint32_t SizeClass(uint64_t bytes);

// Follows bandwidth on transfer time alone, so a late rank does not look like a slow link. Only
// operations whose stamps are their own count, and unless Traffic::partial, that every rank timed.
class BandwidthWatch {
 public:
  explicit BandwidthWatch(double min_bandwidth_drop) : slow_ratio_(1 / (1 - min_bandwidth_drop)) {}

  // Sets Group::normal_ns of the window's transfers that are in an episode, and says if any are.
  bool Add(const JobLayout& layout, Matching& matching);
  // While ranks are away for a time, the transfers that lack them are left out.
  void set_ranks_away(bool away) { ranks_away_ = away; }
  // Shares what the last window's slow transfers cost the job among their episodes.
  void Charge(double lost_s);
  void Finish();

  double slow_ratio() const { return slow_ratio_; }
  const std::deque<Traffic>& traffic() const { return traffic_; }

  void Keep(auto& archive) { archive(slow_ratio_, traffic_, index_); }

 private:
  using Key = std::pair<uint64_t, uint32_t>;  // the lane or communicator, and the size class

  Traffic& TrafficOf(const Key& key, const Traffic& blank);
  void AddLane(const JobLayout& layout, uint32_t lane, std::span<Group> groups);

  double slow_ratio_;
  bool ranks_away_ = false;
  std::deque<Traffic> traffic_;
  std::map<Key, uint32_t> index_;
  std::vector<std::pair<Traffic*, double>> window_extra_s_;
};

}  // namespace laggard
