#include "model/rank_names.h"

#include <set>

#include "base/text.h"

namespace laggard {

std::string DescribeRanks(const std::vector<RankIdentity>& ranks) {
  std::vector<int64_t> numbers;
  std::vector<std::string> parts;
  for (const RankIdentity& rank : ranks) {
    if (rank.rank) {
      numbers.push_back(*rank.rank);
    } else {
      parts.push_back((rank.pid ? "pid " + std::to_string(*rank.pid) : "an unnumbered rank") +
                      (rank.host.empty() ? "" : " on " + rank.host));
    }
  }
  if (!numbers.empty()) {
    parts.insert(parts.begin(),
                 (numbers.size() == 1 ? "rank " : "ranks ") + FormatNumberRanges(numbers));
  }
  return FormatList(parts);
}

std::vector<std::string> HostsOf(const std::vector<RankIdentity>& ranks) {
  std::set<std::string> hosts;
  for (const RankIdentity& rank : ranks) {
    if (!rank.host.empty()) hosts.insert(rank.host);
  }
  return {hosts.begin(), hosts.end()};
}

}  // namespace laggard
