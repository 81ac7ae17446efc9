// The plugin links this file, so it uses no library.

#include "base/host_list.h"

#include <algorithm>
#include <cstdint>
#include <stdexcept>

#include "base/parse_number.h"

namespace laggard {
namespace {

constexpr size_t kLongestHostName = 255;

void CheckCount(uint64_t hosts) {
  static_assert(kMostListedHosts == 100'000);
  if (hosts > kMostListedHosts) throw std::invalid_argument("it names more than 100,000 hosts");
}

// Removes from `text` what comes before the first of `stops`, and returns it.
std::string_view TakeUntil(std::string_view& text, std::string_view stops) {
  const std::string_view taken = text.substr(0, text.find_first_of(stops));
  text.remove_prefix(taken.size());
  return taken;
}

// Takes "[01-03,7]" from the front of `text`. A range's first number sets the width.
std::vector<std::string> TakeNumbers(std::string_view& text) {
  std::vector<std::string> numbers;
  while (text.front() != ']') {
    text.remove_prefix(1);
    const std::string_view range = TakeUntil(text, ",]");
    if (text.empty()) throw std::invalid_argument("a [ is not closed");
    const size_t dash = range.find('-');
    const std::string_view low = range.substr(0, dash);
    const auto first = ParseNumber<uint32_t>(low);
    const auto last =
        dash == std::string_view::npos ? first : ParseNumber<uint32_t>(range.substr(dash + 1));
    if (!first || !last || *last < *first || low.size() > kLongestHostName) {
      throw std::invalid_argument("'" + std::string(range) + "' is not a number or a rising range");
    }
    CheckCount(numbers.size() + (*last - *first) + 1);
    for (uint64_t number = *first; number <= *last; ++number) {
      std::string& digits = numbers.emplace_back(std::to_string(number));
      if (digits.size() < low.size()) digits.insert(0, low.size() - digits.size(), '0');
    }
  }
  text.remove_prefix(1);
  return numbers;
}

std::vector<std::string> TakeNames(std::string_view& text) {
  std::vector<std::string> names = {""};
  while (!text.empty() && text.front() != ',' && text.front() != ' ') {
    if (text.front() == ']') throw std::invalid_argument("a ] has no [");
    const std::vector<std::string> endings =
        text.front() == '[' ? TakeNumbers(text) : std::vector{std::string(TakeUntil(text, "[], "))};
    CheckCount(names.size() * endings.size());
    if (names.back().size() + endings.back().size() > kLongestHostName) {
      throw std::invalid_argument("a name is too long for a host");
    }
    std::vector<std::string> longer;
    for (const std::string& name : names) {
      for (const std::string& ending : endings) longer.push_back(name + ending);
    }
    names = std::move(longer);
  }
  return names;
}

}  // namespace

std::vector<std::string> ExpandHostList(std::string_view list) {
  std::vector<std::string> hosts;
  while (!list.empty()) {
    if (list.front() == ',' || list.front() == ' ') {
      list.remove_prefix(1);
      continue;
    }
    std::ranges::move(TakeNames(list), std::back_inserter(hosts));
    CheckCount(hosts.size());
  }
  if (hosts.empty()) throw std::invalid_argument("it names no host");
  return hosts;
}

}  // namespace laggard
