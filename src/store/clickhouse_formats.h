#pragma once

#include <string>
#include <string_view>

#include "store/database.h"

// How values travel to and from ClickHouse.
namespace laggard::sql {

// `sql` with a literal in place of each "?". Old versions take no parameters.
std::string WithLiterals(std::string_view sql, const Row& values);

std::string ToRowBinary(std::span<const Column> columns, std::span<const Row> rows);
// Throws std::runtime_error if `bytes` ends within a row.
std::vector<Row> FromRowBinary(std::span<const Column> columns, std::string_view bytes);

}  // namespace laggard::sql
