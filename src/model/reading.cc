#include "model/reading.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>

namespace laggard {

uint32_t SampleBuilder::IndexOf(const Device& device) {
  const auto known = std::ranges::find(sample_.devices, device);
  const auto index = static_cast<uint32_t>(known - sample_.devices.begin());
  if (known == sample_.devices.end()) sample_.devices.push_back(device);
  return index;
}

void SampleBuilder::Add(uint32_t device, Metric metric, std::optional<int64_t> value) {
  if (value) sample_.readings.push_back({device, metric, *value});
}

void SampleBuilder::Add(uint32_t device, Property property, std::string text) {
  if (!text.empty()) sample_.labels.push_back({device, property, std::move(text)});
}

void SampleBuilder::AddUnreadable(uint32_t device, CheckName check, std::string reason) {
  Unreadable gap{device, check, std::move(reason)};
  if (std::ranges::find(sample_.unreadable, gap) == sample_.unreadable.end())
    sample_.unreadable.push_back(std::move(gap));
}

std::string CanonicalPciAddress(std::string_view text) {
  constexpr std::string_view kSeparators = "::.";
  std::array<uint32_t, 4> parts{};
  const char* at = text.data();
  const char* const end = at + text.size();
  for (size_t i = 0; i < parts.size() && (i < 3 || at != end); ++i) {
    if (i > 0 && (at == end || *at != kSeparators[i - 1])) return "";
    const auto [next, error] = std::from_chars(i > 0 ? at + 1 : at, end, parts[i], 16);
    if (error != std::errc{}) return "";
    at = next;
  }
  if (at != end) return "";
  return fmt::format("{:04x}:{:02x}:{:02x}.{:x}", parts[0], parts[1], parts[2], parts[3]);
}

}  // namespace laggard
