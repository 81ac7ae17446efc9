#pragma once

#include <string_view>
#include <vector>

#include "import/text_lines.h"

namespace laggard {

inline constexpr std::string_view kCsvSeparators = ",;\t|";
inline constexpr size_t kMostTitleLines = 10;  // above a table's header

// A cell may hold the separator in quotes, or in the brackets of a host list.
inline void SplitCells(std::string_view line, char separator,
                       std::vector<std::string_view>& cells) {
  cells.clear();
  size_t start = 0;
  bool quoted = false;
  for (size_t i = 0; i <= line.size(); ++i) {
    if (i < line.size() && line[i] == '"') quoted = !quoted;
    if (i < line.size() && line[i] == '[') {
      const size_t end = line.find_first_not_of("0123456789,-", i + 1);
      if (end != std::string_view::npos && line[end] == ']') i = end;
    }
    if (i < line.size() && (quoted || line[i] != separator)) continue;
    cells.push_back(TrimValue(line.substr(start, i - start)));
    start = i + 1;
  }
}

}  // namespace laggard
