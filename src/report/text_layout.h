#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace laggard {

// Builds a page for a terminal. Everything that is put on it passes through Printable.
class TextLayout {
 public:
  static constexpr size_t kWidth = 100;

  void BlankLine() { page_ += '\n'; }
  void Paragraph(std::string_view text);
  // `text` in a column beside `label`, and `margin_note` at the right edge. Lines break between
  // words, and never within `backticks`, so that a command can be copied.
  void Entry(std::string_view label, std::string_view text, std::string_view margin_note = {});
  // The first row holds the headings. The first `text_columns` align left and the others right.
  void Table(const std::vector<std::vector<std::string>>& rows, size_t text_columns);

  const std::string& page() const { return page_; }

 private:
  // Appends to the current line, which is `column` wide, and returns the last line's width.
  size_t Wrap(std::string_view text, size_t column, size_t indent);

  std::string page_;
};

}  // namespace laggard
