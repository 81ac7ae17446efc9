#pragma once

#include <algorithm>
#include <string_view>

namespace laggard {

// The lines of a text, whichever of LF, CR LF or CR ends them, without a byte order mark.
class TextLines {
 public:
  explicit TextLines(std::string_view text) : rest_(text) {
    if (rest_.starts_with("\xef\xbb\xbf")) rest_.remove_prefix(3);
  }

  bool Next(std::string_view& line) {
    if (rest_.empty()) return false;
    line = {rest_.begin(),
            std::ranges::find_if(rest_, [](char c) { return c == '\n' || c == '\r'; })};
    rest_.remove_prefix(line.size());
    if (!rest_.empty()) rest_.remove_prefix(rest_.starts_with("\r\n") ? 2 : 1);
    ++number_;
    return true;
  }

  size_t number() const { return number_; }  // of the last line given, from 1

 private:
  std::string_view rest_;
  size_t number_ = 0;
};

// A CSV cell or YAML scalar without the blanks and quotes around it.
inline std::string_view TrimValue(std::string_view text) {
  const auto wraps = [](char c) { return c == ' ' || c == '\t' || c == '"' || c == '\''; };
  while (!text.empty() && wraps(text.front())) text.remove_prefix(1);
  while (!text.empty() && wraps(text.back())) text.remove_suffix(1);
  return text;
}

}  // namespace laggard
