#include "report/text_layout.h"

#include <algorithm>

#include "base/text.h"
#include "report/labels.h"

namespace laggard {
namespace {

constexpr size_t kLabelWidth = 11;

std::string Shown(std::string_view text) { return Printable(ValidUtf8(text)); }

// Counts UTF-8 characters.
size_t Width(std::string_view text) {
  return std::ranges::count_if(Shown(text),
                               [](unsigned char byte) { return (byte & 0xc0) != 0x80; });
}

size_t WordLength(std::string_view text) {
  size_t end = text.find_first_of(" `");
  while (end != std::string_view::npos && text[end] == '`') {
    const size_t closing = text.find('`', end + 1);
    end = text.find_first_of(" `", (closing == std::string_view::npos ? end : closing) + 1);
  }
  return std::min(end, text.size());
}

}  // namespace

size_t TextLayout::Wrap(std::string_view text, size_t column, size_t indent) {
  const std::string safe = Shown(text);
  bool first = true;
  for (std::string_view rest = safe; !rest.empty();) {
    const std::string_view word = rest.substr(0, WordLength(rest));
    rest.remove_prefix(std::min(word.size() + 1, rest.size()));
    if (word.empty()) continue;
    if (!first) {
      const bool fits = column + 1 + Width(word) <= kWidth;
      page_ += fits ? " " : "\n" + std::string(indent, ' ');
      column = fits ? column + 1 : indent;
    }
    page_ += word;
    column += Width(word);
    first = false;
  }
  return column;
}

void TextLayout::Paragraph(std::string_view text) {
  Wrap(text, 0, 0);
  page_ += '\n';
}

void TextLayout::Entry(std::string_view label, std::string_view text,
                       std::string_view margin_note) {
  const size_t label_width = std::max(kLabelWidth, Width(label) + 2);
  page_ += Shown(label) + std::string(label_width - Width(label), ' ');
  size_t column = Wrap(text, label_width, label_width);
  if (!margin_note.empty()) {
    const size_t note_column = kWidth - std::min(kWidth, Width(margin_note));
    if (column + 2 > note_column) {
      page_ += '\n';
      column = 0;
    }
    page_ += std::string(note_column - column, ' ') + Shown(margin_note);
  }
  page_.erase(page_.find_last_not_of(' ') + 1);
  page_ += '\n';
}

void TextLayout::Table(const std::vector<std::vector<std::string>>& rows, size_t text_columns) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], Width(row[i]));
  }
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - Width(row[i]), ' ');
      page_ += i > 0 ? "  " : "";
      page_ += i < text_columns ? Shown(row[i]) + padding : padding + Shown(row[i]);
    }
    page_ += '\n';
  }
}

}  // namespace laggard
