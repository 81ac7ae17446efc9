#include "report/labels.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <ctime>

#include "base/time.h"
#include "model/rank_names.h"

namespace laggard {
namespace {

// The length of the character that `text` begins with, or 0 if it is not UTF-8.
size_t CharacterLength(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  const size_t length = std::countl_one(lead);
  if (length == 0) return 1;
  if (length == 1 || length > 4 || length > text.size()) return 0;
  uint32_t code = lead & (0x7f >> length);
  for (const char byte : text.substr(1, length - 1)) {
    if ((byte & 0xc0) != 0x80) return 0;
    code = code << 6 | (byte & 0x3f);
  }
  constexpr std::array<uint32_t, 5> kLeastOfLength = {0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  return code >= kLeastOfLength[length] && code <= 0x10ffff && !surrogate ? length : 0;
}

}  // namespace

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

std::string ValidUtf8(std::string_view text) {
  std::string valid;
  while (!text.empty()) {
    const size_t length = CharacterLength(text);
    valid += length > 0 ? text.substr(0, length) : "\ufffd";
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return valid;
}

}  // namespace laggard
