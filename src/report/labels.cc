#include "report/labels.h"

#include <fmt/format.h>

#include <array>
#include <ctime>

#include "base/time.h"
#include "model/rank_names.h"

namespace laggard {

std::string CommunicatorLabel(uint64_t id) { return fmt::format("{:#x}", id); }

std::string RankLabel(const RankIdentity& rank) {
  std::string label = DescribeRanks({rank});
  if (rank.rank && !rank.host.empty()) label += " · " + rank.host;
  if (rank.gpu.index) label += fmt::format(" · GPU {}", *rank.gpu.index);
  return label;
}

std::string LocalDateTime(int64_t unix_ns) {
  const std::time_t seconds = unix_ns / kSecondNs;
  std::tm local{};
  localtime_r(&seconds, &local);
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%F %T", &local)};
}

}  // namespace laggard
