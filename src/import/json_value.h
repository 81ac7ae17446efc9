#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <forward_list>
#include <optional>
#include <string>
#include <string_view>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "import/data_error.h"

namespace laggard {

// A member's name. Comparing one with a literal takes a few instructions and no call.
class JsonKey : public std::string_view {
 public:
  JsonKey(std::string_view text) : std::string_view(text) {}

  template <size_t kBytes>
  [[gnu::always_inline]] bool operator==(const char (&literal)[kBytes]) const {
    return size() == kBytes - 1 && std::memcmp(begin(), literal, kBytes - 1) == 0;
  }
};

// A JSON text that is read once from front to back, with no tree and no index: on records of many
// short fields that is twice as fast as simdjson. Damage throws DataError, but of a value that is
// passed over only the brackets and quotes are checked. A comma after the last item is allowed.
class JsonDocument {
 public:
  class Value;

  // `text` must outlive this object, and this object the texts that it gives.
  explicit JsonDocument(std::string_view text) : begin_(text.begin()), end_(text.end()) {}

  // Calls `read(value)` for the value at `offset`, and returns the offset of its end.
  template <typename Read>
  size_t ReadFrom(size_t offset, const Read& read) {
    return Give(Token(begin_ + offset), read) - begin_;
  }

  // The same, for a text that is one value.
  template <typename Read>
  void ReadWhole(const Read& read) {
    const char* rest = AfterSpace(begin_ + ReadFrom(0, read));
    if (rest != end_) Fail(rest);
  }

 private:
  [[noreturn]] void Fail(const char* where) const;

  // Goes to the first character for which `stops` holds, 16 at a time. It may halt before that.
  template <typename Stops>
  [[gnu::always_inline]] const char* SkipQuickly(const char* at,
                                                 [[maybe_unused]] const Stops& stops) const {
#ifdef __SSE2__
    using Bytes = unsigned char __attribute__((vector_size(16)));
    for (Bytes bytes; end_ - at >= ptrdiff_t{sizeof(bytes)}; at += sizeof(bytes)) {
      std::memcpy(&bytes, at, sizeof(bytes));
      const unsigned marks = _mm_movemask_epi8(std::bit_cast<__m128i>(stops(bytes)));
      if (marks != 0) return at + std::countr_zero(marks);
    }
#endif
    return at;
  }

  const char* AfterSpace(const char* at) const {
    at = SkipQuickly(at, [](auto c) { return (c != ' ') & (c != '\n'); });
    while (at < end_ && (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t')) ++at;
    return at;
  }

  // The first character from `at` on that is no space.
  [[gnu::always_inline]] const char* Token(const char* at) const {
    if (at < end_ && *at > ' ') return at;
    if (end_ - at > 1 && *at == ' ' && at[1] > ' ') return at + 1;
    at = AfterSpace(at);
    if (at == end_) Fail(at);
    return at;
  }

  // These take the value that begins at the given place.
  std::string_view TakeRaw(const char* value);
  std::string_view TakeAnyText(const char* quote);
  [[gnu::always_inline]] std::string_view TakeText(const char* quote) {
    const char* at =
        SkipQuickly(quote + 1, [](auto c) { return (c == '"') | (c == '\\') | (c < ' '); });
    if (at == end_ || *at != '"') return TakeAnyText(quote);
    taken_to_ = at + 1;
    return {quote + 1, at};
  }

  // Returns the end of the value, whether `visit` reads it or not.
  template <typename Visit>
  const char* Give(const char* value, const Visit& visit);

  const char* begin_;
  const char* end_;
  const char* taken_to_ = nullptr;
  std::forward_list<std::string> unescaped_;
};

// It is valid during the call that gives it. It answers as DataTree::Value does, so one template
// reads both: asking for what it does not hold gives nothing.
class JsonDocument::Value {
 public:
  bool is_null() const { return TakeWord("null"); }
  bool is_text() const { return *begin_ == '"'; }

  // Also from its decimal text, and from a bool.
  [[gnu::always_inline]] std::optional<int64_t> Integer() const {
    constexpr ptrdiff_t kMostDigits = 19;
    const char* const end = document_.end_;
    const char* at = begin_;
    uint64_t number = 0;
    for (; at < end && *at >= '0' && *at <= '9'; ++at) number = number * 10 + (*at - '0');
    if (at == begin_ || at == end || at - begin_ > kMostDigits || number > INT64_MAX ||
        *at == '.' || *at == 'e' || *at == 'E') {
      return AnyInteger();
    }
    document_.taken_to_ = at;
    return number;
  }

  std::optional<double> Real() const;
  bool IsTrue() const {
    if (TakeWord("true")) return true;
    return !TakeWord("false") && Integer().value_or(0) != 0;
  }
  std::string_view Text() const { return is_text() ? document_.TakeText(begin_) : ""; }
  std::string AsText() const;                                         // a number too
  std::string_view Raw() const { return document_.TakeRaw(begin_); }  // as it is written

  // True if this is an object whose text is `raw`, which must be that of a whole one.
  bool TakeIfWrittenAs(std::string_view raw) const {
    if (!raw.starts_with('{') || !std::string_view(begin_, document_.end_).starts_with(raw)) {
      return false;
    }
    document_.taken_to_ = begin_ + raw.size();
    return true;
  }

  // Calls `visit(item)`, or returns false if this is no list.
  template <typename Visit>
  bool ForEachItem(const Visit& visit) const {
    if (*begin_ != '[') return false;
    ForEachPart(']', [&](const char* item) { return document_.Give(item, visit); });
    return true;
  }

  // Calls `visit(key, value)`, or returns false if this is no object.
  template <typename Visit>
  bool ForEachMember(const Visit& visit) const {
    if (*begin_ != '{') return false;
    ForEachPart('}', [&](const char* quote) {
      if (*quote != '"') document_.Fail(quote);
      const JsonKey key = document_.TakeText(quote);
      const char* colon = document_.Token(document_.taken_to_);
      if (*colon != ':') document_.Fail(colon);
      return document_.Give(document_.Token(colon + 1), [&](Value value) { visit(key, value); });
    });
    return true;
  }

 private:
  friend class JsonDocument;
  Value(JsonDocument& document, const char* begin) : document_(document), begin_(begin) {}

  std::optional<int64_t> AnyInteger() const;

  template <size_t kBytes>
  [[gnu::always_inline]] bool TakeWord(const char (&word)[kBytes]) const {
    const size_t size = std::min<size_t>(kBytes - 1, document_.end_ - begin_);
    if (*begin_ != word[0] || !(JsonKey({begin_, size}) == word)) return false;
    document_.taken_to_ = begin_ + size;
    return true;
  }

  // `take(part)` returns the part's end.
  template <typename Take>
  void ForEachPart(char closing, const Take& take) const {
    const char* at = document_.Token(begin_ + 1);
    while (*at != closing) {
      at = document_.Token(take(at));
      if (*at == closing) break;
      if (*at != ',') document_.Fail(at);
      at = document_.Token(at + 1);
    }
    document_.taken_to_ = at + 1;
  }

  JsonDocument& document_;
  const char* begin_;
};

using JsonValue = JsonDocument::Value;

template <typename Visit>
[[gnu::always_inline]] inline const char* JsonDocument::Give(const char* value,
                                                             const Visit& visit) {
  taken_to_ = value;
  visit(Value(*this, value));
  if (taken_to_ == value) TakeRaw(value);
  return taken_to_;
}

}  // namespace laggard
