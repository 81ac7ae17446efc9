#pragma once

#include <charconv>
#include <optional>
#include <string_view>

namespace laggard {

// The decimal number that is all of `text`, if there is one and it fits.
template <typename Number>
std::optional<Number> ParseNumber(std::string_view text) {
  Number number{};
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(end - text.size(), end, number);
  return error == std::errc() && stop == end ? std::optional(number) : std::nullopt;
}

}  // namespace laggard
