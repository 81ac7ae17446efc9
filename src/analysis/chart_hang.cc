#include "analysis/chart_hang.h"

#include <algorithm>

#include "analysis/chart_parts.h"
#include "analysis/hang_waits.h"
#include "model/rank_places.h"

namespace laggard {
namespace {

// The place in `charts.ranks` of each of the job's ranks.
std::vector<uint32_t> PlaceRanks(const ConnectedRanks& job, JobCharts& charts) {
  const RankPlaces known(charts.ranks);
  std::vector<uint32_t> places;
  for (const ConnectedRanks::Rank& rank : job.ranks) {
    const std::optional<uint32_t> place = known.Find(rank.identity);
    places.push_back(place.value_or(charts.ranks.size()));
    if (!place) charts.ranks.push_back(rank.identity);
  }
  return places;
}

// Spreads from the origins, one hop at a time, through the operations that they are missing from.
class HangChain {
 public:
  HangChain(const ConnectedRanks& job, const Hang& hang, const std::vector<uint32_t>& places)
      : waits_(FindWaits(job)),
        places_(places),
        unplaced_(job.ranks.size()),
        in_front_(job.ranks.size()) {
    for (const size_t rank : hang.victims) unplaced_[rank] = true;
    for (const HangOrigin& origin : hang.origins) {
      // One that is inside with all of its peers holds no one up: it waits as they do.
      (origin.state == HangOrigin::State::kInside ? unplaced_ : in_front_)[origin.rank] = true;
    }
  }

  std::vector<ChainLink> Trace() && {
    uint32_t hop = 1;
    while (Spread(hop, false) || Spread(hop, true)) ++hop;
    return JoinLikeLinks(std::move(links_));
  }

 private:
  // With `for_no_one` it starts again from ranks whose operation lacks no recorded rank.
  bool Spread(uint32_t& hop, bool for_no_one) {
    std::vector<bool> next(in_front_.size());
    const size_t links_before = links_.size();
    for (size_t index = 0; index < waits_.meetings.size(); ++index) {
      const Meeting& meeting = waits_.meetings[index];
      ChainLink link{.hop = for_no_one ? 1 : hop, .awaited = Awaited(meeting)};
      if (for_no_one ? !meeting.absent.empty() : link.awaited.empty()) continue;
      for (const auto& [rank, operation, inside] : meeting.holders) {
        if (!unplaced_[rank] || !(inside || StandsAt(rank, index))) continue;
        unplaced_[rank] = false;
        next[rank] = true;
        link.waiting.push_back(places_[rank]);
        link.function = operation.function;
        if (operation.sequence != kUnknownSequence) link.sequence = operation.sequence;
      }
      if (link.waiting.empty()) continue;
      link.communicator_size = meeting.group->communicator->size;
      link.communicators = {meeting.group->communicator->id};
      links_.push_back(std::move(link));
    }
    if (links_.size() == links_before) return false;
    if (for_no_one) hop = 1;
    in_front_ = std::move(next);
    return true;
  }

  // Where no operation is known to have begun, any that lacks a rank may be the one.
  bool StandsAt(size_t rank, size_t meeting) const {
    const RankWaits& own = waits_.ranks[rank];
    return own.waits.front().meeting == meeting ||
           (!waits_.meetings[meeting].absent.empty() &&
            (!own.sees_starts || std::ranges::none_of(own.waits, &Wait::inside)));
  }

  std::vector<uint32_t> Awaited(const Meeting& meeting) const {
    std::vector<uint32_t> awaited;
    for (const size_t rank : meeting.absent) {
      if (in_front_[rank]) awaited.push_back(places_[rank]);
    }
    for (const Meeting::Holder& holder : meeting.holders) {
      if (in_front_[holder.rank]) awaited.push_back(places_[holder.rank]);
    }
    return awaited;
  }

  const Waits waits_;
  const std::vector<uint32_t>& places_;
  std::vector<bool> unplaced_;
  std::vector<bool> in_front_;
  std::vector<ChainLink> links_;
};

}  // namespace

void ChartHang(const ConnectedRanks& job, const Hang& hang, JobCharts& charts) {
  const std::vector<uint32_t> places = PlaceRanks(job, charts);
  HangChart& chart = charts.hangs.emplace_back();
  for (const HangOrigin& origin : hang.origins) chart.ranks.push_back(places[origin.rank]);
  if (hang.origins.empty()) {
    for (const size_t rank : hang.victims) chart.ranks.push_back(places[rank]);
  }
  chart.chain = HangChain(job, hang, places).Trace();
}

}  // namespace laggard
