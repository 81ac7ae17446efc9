#include "store/clickhouse_formats.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <stdexcept>

namespace laggard::sql {
namespace {

static_assert(std::endian::native == std::endian::little);

bool IsOptional(Type type) { return type == Type::kOptionalInteger || type == Type::kOptionalReal; }

std::string TextLiteral(const std::string& text) {
  std::string literal = "'";
  for (const char c : text) {
    if (c >= ' ' && c <= '~' && c != '\'' && c != '\\') {
      literal += c;
    } else {
      literal += fmt::format("\\x{:02X}", static_cast<uint8_t>(c));
    }
  }
  return literal + "'";
}

std::string Literal(const Value& value) {
  if (const auto* text = std::get_if<std::string>(&value)) return TextLiteral(*text);
  if (const auto* integer = std::get_if<int64_t>(&value)) return std::to_string(*integer);
  Texts items;
  std::ranges::transform(std::get<Texts>(value), std::back_inserter(items), TextLiteral);
  return fmt::format("[{}]", fmt::join(items, ","));
}

class RowBinaryWriter {
 public:
  void operator()(std::monostate /*null*/) {}
  void operator()(int64_t number) { bytes_.append(reinterpret_cast<const char*>(&number), 8); }
  void operator()(double number) { (*this)(std::bit_cast<int64_t>(number)); }
  void operator()(const std::string& text) {
    Count(text.size());
    bytes_ += text;
  }
  void operator()(const Texts& texts) {
    Count(texts.size());
    for (const std::string& text : texts) (*this)(text);
  }

  void Count(uint64_t count) {
    for (; count >= 0x80; count >>= 7) bytes_ += static_cast<char>(count | 0x80);
    bytes_ += static_cast<char>(count);
  }

  std::string Take() { return std::move(bytes_); }

 private:
  std::string bytes_;
};

class RowBinaryReader {
 public:
  explicit RowBinaryReader(std::string_view bytes) : rest_(bytes) {}

  bool done() const { return rest_.empty(); }

  Value Read(Type type) {
    if (IsOptional(type) && Take(1)[0] != 0) return {};
    if (type == Type::kText) return std::string(Take(Count()));
    if (type == Type::kTexts) {
      Texts texts;
      for (uint64_t left = Count(); left > 0; --left) texts.emplace_back(Take(Count()));
      return texts;
    }
    int64_t bits = 0;
    std::memcpy(&bits, &Take(sizeof bits).front(), sizeof bits);
    return type == Type::kOptionalReal ? Value(std::bit_cast<double>(bits)) : Value(bits);
  }

 private:
  std::string_view Take(uint64_t size) {
    if (size > rest_.size()) throw std::runtime_error("ClickHouse's answer ends within a row");
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  uint64_t Count() {
    uint64_t count = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const auto byte = static_cast<uint8_t>(Take(1)[0]);
      count |= static_cast<uint64_t>(byte & 0x7f) << shift;
      if (byte < 0x80) break;
    }
    return count;
  }

  std::string_view rest_;
};

}  // namespace

std::string WithLiterals(std::string_view sql, const Row& values) {
  std::string whole;
  size_t next = 0;
  for (const char c : sql) whole += c == '?' ? Literal(values.at(next++)) : std::string(1, c);
  return whole;
}

std::string ToRowBinary(std::span<const Column> columns, std::span<const Row> rows) {
  RowBinaryWriter writer;
  for (const Row& row : rows) {
    for (size_t i = 0; i < columns.size(); ++i) {
      if (IsOptional(columns[i].type)) {
        writer.Count(std::holds_alternative<std::monostate>(row.at(i)) ? 1 : 0);
      }
      std::visit(writer, row.at(i));
    }
  }
  return writer.Take();
}

std::vector<Row> FromRowBinary(std::span<const Column> columns, std::string_view bytes) {
  std::vector<Row> rows;
  for (RowBinaryReader reader(bytes); !reader.done();) {
    Row& row = rows.emplace_back();
    for (const Column& column : columns) row.push_back(reader.Read(column.type));
  }
  return rows;
}

}  // namespace laggard::sql
