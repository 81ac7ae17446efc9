#include "import/json_text.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <string>

namespace laggard {
namespace {

using CharacterSet = std::array<bool, 256>;

constexpr CharacterSet SetOf(std::string_view characters) {
  CharacterSet set{};
  for (const char c : characters) set[static_cast<unsigned char>(c)] = true;
  return set;
}

size_t SkipTo(const CharacterSet& set, std::string_view text, size_t at) {
  while (at < text.size() && !set[static_cast<unsigned char>(text[at])]) ++at;
  return at;
}

bool IsDigit(char c) { return c >= '0' && c <= '9'; }

std::string_view TakeDigits(std::string_view& text) {
  const std::string_view digits =
      text.substr(0, std::ranges::find_if_not(text, IsDigit) - text.begin());
  text.remove_prefix(digits.size());
  return digits;
}

bool Take(std::string_view& text, char c) {
  if (!text.starts_with(c)) return false;
  text.remove_prefix(1);
  return true;
}

}  // namespace

JsonExtent MeasureJsonValue(std::string_view text) {
  static constexpr CharacterSet kStructure = SetOf("\"{}[]");
  static constexpr CharacterSet kInString = SetOf("\"\\\n");
  int depth = 0;
  for (size_t at = 0; (at = SkipTo(kStructure, text, at)) < text.size();) {
    const char c = text[at++];
    if (c == '"') {
      while ((at = SkipTo(kInString, text, at)) < text.size() && text[at] == '\\') at += 2;
      if (at >= text.size()) break;
      if (text[at++] == '\n') return {JsonExtent::Status::kBroken, at};
    } else {
      depth += c == '{' || c == '[' ? 1 : -1;
    }
    if (depth <= 0) return {JsonExtent::Status::kWhole, at};
  }
  return {JsonExtent::Status::kUnfinished, text.size()};
}

std::optional<int64_t> ParseScaledNumber(std::string_view token, int decimals) {
  Take(token, '"');
  const bool negative = Take(token, '-');
  const std::string_view whole = TakeDigits(token);
  const std::string_view fraction = Take(token, '.') ? TakeDigits(token) : "";
  int8_t exponent = 0;
  if (Take(token, 'e') || Take(token, 'E')) {
    Take(token, '+');
    const auto [end, error] = std::from_chars(token.data(), token.data() + token.size(), exponent);
    if (error != std::errc()) return std::nullopt;
    token.remove_prefix(end - token.data());
  }
  if (whole.empty() || token.find_first_not_of("\" \t\r\n") != std::string_view::npos) {
    return std::nullopt;
  }

  const auto digit = [&](size_t i) {
    if (i < whole.size()) return whole[i] - '0';
    return i - whole.size() < fraction.size() ? fraction[i - whole.size()] - '0' : 0;
  };
  const int64_t length = static_cast<int64_t>(whole.size()) + decimals + exponent;
  int64_t value = 0;
  for (int64_t i = 0; i < length; ++i) {
    if (__builtin_mul_overflow(value, 10, &value) ||
        __builtin_add_overflow(value, digit(i), &value)) {
      return std::nullopt;
    }
  }
  if (length >= 0 && digit(length) >= 5 && __builtin_add_overflow(value, 1, &value)) {
    return std::nullopt;
  }
  return negative ? -value : value;
}

bool HasJsonKey(std::string_view text, std::string_view key) {
  const std::string quoted = '"' + std::string(key) + '"';
  for (size_t at = 0; (at = text.find(quoted, at)) != std::string_view::npos;) {
    at = text.find_first_not_of(kJsonSpace, at + quoted.size());
    if (at != std::string_view::npos && text[at] == ':') return true;
  }
  return false;
}

}  // namespace laggard
