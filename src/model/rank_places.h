#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <tuple>

#include "model/finding.h"

namespace laggard {

// Finds ranks in a list by who they are.
class RankPlaces {
 public:
  explicit RankPlaces(std::span<const RankIdentity> ranks) {
    for (uint32_t place = 0; place < ranks.size(); ++place)
      places_.try_emplace(KeyOf(ranks[place]), place);
  }

  std::optional<uint32_t> Find(const RankIdentity& rank) const {
    const auto entry = places_.find(KeyOf(rank));
    return entry == places_.end() ? std::nullopt : std::optional(entry->second);
  }

 private:
  using Key = std::tuple<std::optional<int32_t>, std::optional<int64_t>, std::string,
                         std::optional<int32_t>, std::string>;

  static Key KeyOf(const RankIdentity& rank) {
    return {rank.rank, rank.pid, rank.host, rank.gpu.index, rank.gpu.pci_address};
  }

  std::map<Key, uint32_t> places_;
};

}  // namespace laggard
