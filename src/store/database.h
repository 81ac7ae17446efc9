#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

// What the store asks of DuckDB and of ClickHouse alike.
namespace laggard::sql {

enum class Type : uint8_t { kInteger, kOptionalInteger, kOptionalReal, kText, kTexts };

using Texts = std::vector<std::string>;
using Value = std::variant<std::monostate, int64_t, double, std::string, Texts>;  // any bytes
using Row = std::vector<Value>;

struct Column {
  std::string name;
  Type type = Type::kText;
};

struct Table {
  std::string name;
  std::vector<Column> columns;
  Texts key;                  // its first column chooses the shard
  std::string partition;      // in a table of large rows, the column by which they expire together
  bool many_writers = false;  // of one key
};

// SQL that both dialects read, with a "?" for each value. The text is always the program's own.
class Condition {
 public:
  Condition& And(std::string_view sql, Row values = {});
  // These three restrict nothing if what is wanted is empty.
  Condition& Is(std::string_view column, const std::string& wanted);
  Condition& IsAnyOf(std::string_view column, std::span<const std::string> wanted);
  Condition& HasAnyOf(std::string_view list_column, const Texts& wanted);

  const std::string& sql() const { return sql_; }
  const Row& values() const { return values_; }

 private:
  std::string sql_ = "1 = 1";
  Row values_;
};

struct Selection {
  std::string table;
  std::vector<Column> columns;
  Condition where;
  std::string order;  // as after ORDER BY
  size_t most = SIZE_MAX;

  // The query, reading from `source`.
  std::string Sql(std::string_view source) const;
};

// Thread-safe. Each call may be repeated, also by several processes at once.
class Database {
 public:
  virtual ~Database() = default;

  virtual std::string name() const = 0;  // for messages; it holds no secret
  virtual void CreateTable(const Table& table) = 0;
  virtual void AddColumn(const std::string& table, const Column& column) = 0;
  // Each row replaces the one of its key. No two of `rows` have one key.
  virtual void Put(const Table& table, std::span<const Row> rows) = 0;
  virtual std::vector<Row> Select(const Selection& selection) = 0;
  virtual void Delete(const std::string& table, const Condition& where) = 0;
};

// `address` is as for OpenStore.
std::unique_ptr<Database> OpenDatabase(const std::string& address);
std::unique_ptr<Database> OpenDuckDbFile(const std::string& path);
std::unique_ptr<Database> OpenClickHouse(const std::string& address);

// The names, quoted and between commas.
std::string NameList(std::span<const Column> columns);
std::string NameList(std::span<const std::string> names);

}  // namespace laggard::sql
