#pragma once

#include <string>
#include <vector>

namespace laggard::sql {

struct ClickHouseAddress {
  std::vector<std::string> urls;  // "http://host:port", for each server
  std::string user = "default";
  std::string password;
  std::string database;  // it and `cluster` are safe between quotes in SQL
  std::string cluster;   // empty for a lone server
  std::string ca_file;
};

bool IsClickHouseAddress(const std::string& address);

// Reads "clickhouse[s]://[user[:password]@]host:port[,host:port]/database[?cluster=NAME]" and the
// LAGGARD_CLICKHOUSE_* variables. Throws std::runtime_error, quoting nothing of the address.
ClickHouseAddress ParseClickHouseAddress(const std::string& address);

}  // namespace laggard::sql
