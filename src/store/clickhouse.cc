#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "base/text.h"
#include "base/unix_clock.h"
#include "http/client.h"
#include "store/clickhouse_address.h"
#include "store/clickhouse_formats.h"
#include "store/database.h"

namespace laggard::sql {
namespace {

using namespace std::chrono_literals;

constexpr auto kRequestTimeout = 60s;
constexpr auto kRemovalTimeout = 60s;
constexpr size_t kMostErrorBytes = 400;

// Of the rows of one key, that with the highest wins.
Column VersionColumn() { return {"row_version", Type::kInteger}; }

std::string Definition(const Column& column) {
  constexpr std::array kTypes = {"Int64", "Nullable(Int64)", "Nullable(Float64)", "String",
                                 "Array(String)"};
  return fmt::format("\"{}\" {}", column.name, kTypes.at(static_cast<size_t>(column.type)));
}

// One ClickHouse server. Each thread that asks it something has a connection of its own.
class Shard {
 public:
  Shard(std::string url, const ClickHouseAddress& address)
      : url_(std::move(url)), address_(address) {}

  // `data` follows an INSERT. Throws http::Unreachable, or InputError if the server refuses.
  std::string Run(const std::string& sql, std::string data = "") {
    http::Request request{.method = "POST",
                          .path = "/",
                          .query = {{"insert_distributed_sync", "1"},
                                    {"wait_end_of_query", "1"},  // so that the status tells all
                                    {"skip_unavailable_shards", "0"},
                                    {"max_query_size", "16777216"},
                                    {"max_ast_elements", "1000000"},
                                    {"max_expanded_ast_elements", "1000000"}},
                          .headers = {{"content-type", "application/octet-stream"},
                                      {"x-clickhouse-user", address_.user}},
                          .body = std::move(data)};
    if (!address_.password.empty()) request.headers["x-clickhouse-key"] = address_.password;
    (request.body.empty() ? request.body : request.query["query"]) = sql;

    std::unique_ptr<http::Client> client = TakeClient();
    http::Response response = client->Send(request);
    if (response.status != 200) {
      const size_t size = std::min(response.body.find('\n'), kMostErrorBytes);
      throw InputError(
          "ClickHouse at " + url_,
          fmt::format("status {}: {}", response.status, Printable(response.body.substr(0, size))));
    }
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(client));
    return std::move(response.body);
  }

  // The one number that "SELECT `expression` FROM `source`" gives.
  int64_t Number(std::string_view expression, std::string_view source) {
    const std::array columns = {Column{"", Type::kInteger}};
    const std::vector<Row> rows = FromRowBinary(
        columns,
        Run(fmt::format("SELECT toInt64({}) FROM {} FORMAT RowBinary", expression, source)));
    return rows.empty() ? 0 : std::get<int64_t>(rows[0][0]);
  }

 private:
  std::unique_ptr<http::Client> TakeClient() {
    const std::scoped_lock lock(mutex_);
    if (idle_.empty()) {
      return std::make_unique<http::Client>(
          url_, http::ClientSettings{.ca_file = address_.ca_file, .timeout = kRequestTimeout});
    }
    std::unique_ptr<http::Client> client = std::move(idle_.back());
    idle_.pop_back();
    return client;
  }

  const std::string url_;
  const ClickHouseAddress& address_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<http::Client>> idle_;
};

// Schema changes and removals go to each server in turn, since ON CLUSTER would need a Keeper.
class ClickHouse : public Database {
 public:
  explicit ClickHouse(ClickHouseAddress address) : address_(std::move(address)) {
    for (const std::string& url : address_.urls) {
      shards_.push_back(std::make_unique<Shard>(url, address_));
    }
    for (const auto& shard : shards_) {
      if (clustered()) CheckCluster(*shard);
      const auto source = fmt::format("system.databases WHERE name = '{}'", address_.database);
      if (shard->Number("count()", source) == 0) {
        shard->Run(fmt::format("CREATE DATABASE IF NOT EXISTS \"{}\"", address_.database));
      }
    }
  }

  std::string name() const override { return "ClickHouse database " + address_.database; }

  void CreateTable(const Table& table) override {
    Texts columns;
    std::ranges::transform(table.columns, std::back_inserter(columns), Definition);
    columns.push_back(Definition(VersionColumn()));
    const auto create = [&](const std::string& name) {
      return fmt::format("CREATE TABLE IF NOT EXISTS {} ({}) ENGINE =", Qualified(name),
                         fmt::join(columns, ", "));
    };
    const bool large_rows = !table.partition.empty();
    for (const auto& shard : shards_) {
      const bool can_sync =
          shard->Number("count()", "system.merge_tree_settings WHERE name = 'fsync_after_insert'") >
          0;
      shard->Run(fmt::format(
          "{} ReplacingMergeTree({}) {} ORDER BY ({}) SETTINGS index_granularity = {}{}",
          create(Local(table.name)), VersionColumn().name,
          large_rows ? "PARTITION BY " + table.partition : "", NameList(table.key),
          large_rows ? 64 : 1024,
          can_sync ? ", fsync_after_insert = 1, fsync_part_directory = 1, "
                     "min_rows_to_fsync_after_merge = 1"
                   : ""));
      if (!clustered()) continue;
      shard->Run(fmt::format("{} Distributed('{}', '{}', '{}', cityHash64(\"{}\"))",
                             create(table.name), address_.cluster, address_.database,
                             Local(table.name), table.key.front()));
    }
  }

  void AddColumn(const std::string& table, const Column& column) override {
    for (const auto& shard : shards_) AddColumnOn(*shard, Local(table), column);
    if (!clustered()) return;
    for (const auto& shard : shards_) AddColumnOn(*shard, table, column);
  }

  void Put(const Table& table, std::span<const Row> rows) override {
    std::vector<Column> columns = table.columns;
    columns.push_back(VersionColumn());
    const std::string version =
        ToRowBinary(std::span(&columns.back(), 1), std::vector<Row>{{NextVersion(table)}});
    std::string data;
    for (const Row& row : rows) data += ToRowBinary(table.columns, std::span(&row, 1)) + version;
    Entry().Run(fmt::format("INSERT INTO {} ({}) FORMAT RowBinary", Qualified(table.name),
                            NameList(columns)),
                std::move(data));
  }

  std::vector<Row> Select(const Selection& selection) override {
    const std::string sql = WithLiterals(selection.Sql(Qualified(selection.table) + " FINAL"),
                                         selection.where.values());
    return FromRowBinary(selection.columns, Entry().Run(sql + " FORMAT RowBinary"));
  }

  // A mutation rewrites parts, so none is begun in vain or while another runs.
  void Delete(const std::string& table, const Condition& where) override {
    const std::string local = Qualified(Local(table));
    const std::string condition = WithLiterals(where.sql(), where.values());
    for (const auto& shard : shards_) {
      AwaitRemovals(*shard, Local(table));
      if (shard->Number("count()", fmt::format("{} WHERE {}", local, condition)) == 0) continue;
      shard->Run(fmt::format("ALTER TABLE {} DELETE WHERE {}", local, condition));
    }
    for (const auto& shard : shards_) AwaitRemovals(*shard, Local(table));
  }

 private:
  bool clustered() const { return !address_.cluster.empty(); }
  std::string Local(const std::string& table) const {
    return clustered() ? table + "_local" : table;
  }
  std::string Qualified(const std::string& table) const {
    return fmt::format(R"("{}"."{}")", address_.database, table);
  }
  std::string Listed(std::string_view system_table, const std::string& table) const {
    return fmt::format(R"(system.{} WHERE "database" = '{}' AND "table" = '{}')", system_table,
                       address_.database, table);
  }

  // The servers take turns, so a call that follows a failure tries another.
  Shard& Entry() { return *shards_[turn_++ % shards_.size()]; }

  void CheckCluster(Shard& shard) const {
    const int64_t servers = shard.Number(
        "count()", fmt::format("system.clusters WHERE cluster = '{}'", address_.cluster));
    if (std::cmp_equal(servers, shards_.size())) return;
    throw InputError(
        name(), servers == 0
                    ? "a server knows no cluster " + address_.cluster
                    : fmt::format("cluster {} has {} and the address names {}; it has "
                                  "to name each of them",
                                  address_.cluster, Plural(servers, "server"), shards_.size()));
  }

  // 18.16 has no ADD COLUMN IF NOT EXISTS, and another server may get there first.
  void AddColumnOn(Shard& shard, const std::string& table, const Column& column) const {
    const auto exists = [&] {
      return shard.Number("count()", fmt::format("{} AND name = '{}'", Listed("columns", table),
                                                 column.name)) > 0;
    };
    try {
      if (exists()) return;
      shard.Run(fmt::format("ALTER TABLE {} ADD COLUMN {}", Qualified(table), Definition(column)));
    } catch (const InputError&) {
      if (!exists()) throw;
    }
  }

  void AwaitRemovals(Shard& shard, const std::string& table) const {
    const auto deadline = std::chrono::steady_clock::now() + kRemovalTimeout;
    while (shard.Number("count()", Listed("mutations", table) + " AND is_done = 0") > 0) {
      if (std::chrono::steady_clock::now() > deadline) {
        throw InputError(name(), "old rows are still being removed from " + table);
      }
      std::this_thread::sleep_for(100ms);
    }
  }

  // The time, but never a step back. Where several servers write one key, their clocks must not
  // decide.
  int64_t NextVersion(const Table& table) {
    const int64_t stored =
        table.many_writers
            ? Entry().Number(fmt::format("max({})", VersionColumn().name), Qualified(table.name))
            : 0;
    const std::scoped_lock lock(version_mutex_);
    version_ = std::max({version_ + 1, stored + 1, UnixNowNs()});
    return version_;
  }

  const ClickHouseAddress address_;
  std::vector<std::unique_ptr<Shard>> shards_;
  std::atomic<size_t> turn_ = 0;
  std::mutex version_mutex_;
  int64_t version_ = 0;
};

}  // namespace

std::unique_ptr<Database> OpenClickHouse(const std::string& address) {
  return std::make_unique<ClickHouse>(ParseClickHouseAddress(address));
}

}  // namespace laggard::sql
