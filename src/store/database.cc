#include "store/database.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <stdexcept>

#include "store/clickhouse_address.h"

namespace laggard::sql {

Condition& Condition::And(std::string_view sql, Row values) {
  sql_ += fmt::format(" AND ({})", sql);
  std::ranges::move(values, std::back_inserter(values_));
  return *this;
}

Condition& Condition::Is(std::string_view column, const std::string& wanted) {
  return wanted.empty() ? *this : And(fmt::format("\"{}\" = ?", column), {wanted});
}

Condition& Condition::IsAnyOf(std::string_view column, std::span<const std::string> wanted) {
  if (wanted.empty()) return *this;
  return And(fmt::format("\"{}\" IN ({})", column, fmt::join(std::string(wanted.size(), '?'), ",")),
             Row(wanted.begin(), wanted.end()));
}

Condition& Condition::HasAnyOf(std::string_view list_column, const Texts& wanted) {
  return wanted.empty() ? *this : And(fmt::format("hasAny(\"{}\", ?)", list_column), {wanted});
}

std::string Selection::Sql(std::string_view source) const {
  constexpr size_t kNoLimit = 1'000'000'000;
  return fmt::format("SELECT {} FROM {} WHERE {}{}{}", NameList(columns), source, where.sql(),
                     order.empty() ? "" : " ORDER BY " + order,
                     most >= kNoLimit ? "" : fmt::format(" LIMIT {}", most));
}

std::unique_ptr<Database> OpenDatabase(const std::string& address) {
  if (IsClickHouseAddress(address)) return OpenClickHouse(address);
  // It is not quoted, since it may hold a password.
  if (address.empty() || address.find("://") != std::string::npos) {
    throw std::runtime_error("a store is a file's path, clickhouse://... or clickhouses://...");
  }
  return OpenDuckDbFile(address);
}

std::string NameList(std::span<const Column> columns) {
  Texts names;
  for (const Column& column : columns) names.push_back(column.name);
  return NameList(names);
}

std::string NameList(std::span<const std::string> names) {
  return fmt::format("\"{}\"", fmt::join(names, "\", \""));
}

}  // namespace laggard::sql
