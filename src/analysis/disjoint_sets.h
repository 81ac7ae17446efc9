#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

namespace laggard {

// Union-find. A set is named by its lowest item.
class DisjointSets {
 public:
  explicit DisjointSets(size_t count) : parents_(count) {
    std::iota(parents_.begin(), parents_.end(), 0);
  }

  uint32_t Find(uint32_t item) {
    for (; parents_[item] != item; item = parents_[item]) parents_[item] = parents_[parents_[item]];
    return item;
  }

  void Join(uint32_t a, uint32_t b) {
    a = Find(a);
    b = Find(b);
    parents_[std::max(a, b)] = std::min(a, b);
  }

  // Every set, in order of its lowest item.
  std::vector<std::vector<uint32_t>> Sets() {
    std::vector<std::vector<uint32_t>> sets(parents_.size());
    for (uint32_t item = 0; item < parents_.size(); ++item) sets[Find(item)].push_back(item);
    std::erase_if(sets, [](const auto& set) { return set.empty(); });
    return sets;
  }

 private:
  std::vector<uint32_t> parents_;
};

}  // namespace laggard
