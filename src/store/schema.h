#pragma once

#include <span>
#include <string>
#include <utility>
#include <vector>

#include "store/database.h"

namespace laggard::sql {

// What one version of the schema adds. Nothing is ever taken away, so a server of the version
// before can go on writing while others are upgraded.
struct Migration {
  std::vector<Table> tables;
  std::vector<std::pair<std::string, Column>> columns;  // each with its table
};

// The first makes version 1. Add to the end, and never change one that was released.
const std::vector<Migration>& Migrations();

// Runs those that the database has not had; one that was cut short is run again. Throws
// std::runtime_error if it has had more.
void Migrate(Database& database, std::span<const Migration> migrations);

// A table as it was first made.
const Table& TableNamed(std::string_view name);

}  // namespace laggard::sql
