#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace laggard {

// Figures as people read them.
std::string FormatDuration(double seconds);  // "15 ms", "4.2 s", "12 min"
std::string FormatBytes(uint64_t bytes);     // "512 B", "64 MiB"
std::string FormatCount(uint64_t count);     // "1,965"
std::string FormatPercent(double share);     // "4.5%", "29%"

// "1 rank", "3 ranks". The plural adds an s.
std::string Plural(uint64_t count, std::string_view noun);

// "8-12, 14, 15". The numbers may come in any order.
std::string FormatNumberRanges(std::vector<int64_t> numbers);

// "a, b, c and 5 more".
std::string FormatList(const std::vector<std::string>& items, size_t most = 8);

// The items between commas, as they are. An empty text has none.
std::vector<std::string_view> SplitList(std::string_view text);

// Replaces control characters, so that text from a file cannot drive a terminal.
std::string Printable(std::string_view text);

// One word for a POSIX shell, quoted only where it has to be.
std::string ShellWord(std::string_view text);

}  // namespace laggard
