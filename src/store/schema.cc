#include "store/schema.h"

#include <fmt/format.h>

#include <stdexcept>

#include "base/error.h"

namespace laggard::sql {
namespace {

using enum Type;

std::vector<Column> AfterJobIdentity(const std::vector<Column>& own) {
  std::vector<Column> columns = {{"job_key"},        {"job_id"},     {"cluster"},
                                 {"slurm_job"},      {"slurm_step"}, {"restart_count", kInteger},
                                 {"array_id"},       {"job_name"},   {"user_name"},
                                 {"slurm_partition"}};
  columns.insert(columns.end(), own.begin(), own.end());
  return columns;
}

Migration FirstVersion() {
  const Table jobs = {"jobs",
                      AfterJobIdentity({{"state"},
                                        {"server"},
                                        {"updated_ns", kInteger},
                                        {"start_ns", kOptionalInteger},
                                        {"end_ns", kOptionalInteger},
                                        {"hosts", kTexts},
                                        {"ranks", kInteger},
                                        {"operations", kInteger},
                                        {"collectives_matched", kInteger},
                                        {"findings", kInteger},
                                        {"open_incidents", kInteger},
                                        {"slowdown", kOptionalReal},
                                        {"gpu_hours_lost", kOptionalReal},
                                        {"slowest_rank_ratio", kOptionalReal},
                                        {"step_p50_s", kOptionalReal},
                                        {"headline"},
                                        {"simulated", kInteger},
                                        {"thinned", kInteger}}),
                      {"job_key"}};
  const Table incidents = {"incidents",
                           AfterJobIdentity({{"id"},
                                             {"finding_id", kInteger},
                                             {"kind"},
                                             {"pattern"},
                                             {"cause"},
                                             {"summary"},
                                             {"evidence", kTexts},
                                             {"advice", kTexts},
                                             {"hosts", kTexts},
                                             {"ranks", kTexts},
                                             {"rank_hosts", kTexts},
                                             {"pids", kTexts},
                                             {"gpu_indexes", kTexts},
                                             {"gpu_uuids", kTexts},
                                             {"gpu_pci_addresses", kTexts},
                                             {"start_ns", kOptionalInteger},
                                             {"end_ns", kOptionalInteger},
                                             {"peer_wait_share", kOptionalReal},
                                             {"speedup_if_fixed", kOptionalReal},
                                             {"gpu_hours_lost", kOptionalReal},
                                             {"opened_ns", kInteger},
                                             {"resolved_ns", kOptionalInteger}}),
                           {"job_key", "id"}};
  const Table pieces = {"pieces",
                        {{"job_key"},
                         {"kind", kInteger},
                         {"name"},
                         {"host"},
                         {"start_ns", kInteger},
                         {"end_ns", kInteger},
                         {"end_day", kInteger},
                         {"bytes"}},
                        {"job_key", "kind", "name"},
                        "end_day"};
  const Table gpu_uses = {"gpu_uses",
                          {{"job_key"},
                           {"host"},
                           {"gpu_uuid"},
                           {"rank", kInteger},
                           {"pid", kOptionalInteger},
                           {"gpu_index", kOptionalInteger},
                           {"gpu_pci_address"}},
                          {"job_key", "host", "gpu_uuid", "rank"}};
  const Table documents = {.name = "documents",
                           .columns = {{"topic"}, {"name"}, {"body"}, {"updated_ns", kInteger}},
                           .key = {"topic", "name"},
                           .many_writers = true};
  return {.tables = {jobs, incidents, pieces, gpu_uses, documents}};
}

}  // namespace

const std::vector<Migration>& Migrations() {
  static const std::vector<Migration> migrations = {FirstVersion()};
  return migrations;
}

void Migrate(Database& database, std::span<const Migration> migrations) {
  const Table versions = {"schema_versions", {{"version", kInteger}}, {"version"}};
  database.CreateTable(versions);
  const std::vector<Row> latest = database.Select(
      {.table = versions.name, .columns = versions.columns, .order = "version DESC", .most = 1});
  int64_t version = latest.empty() ? 0 : std::get<int64_t>(latest[0][0]);
  if (std::cmp_greater(version, migrations.size())) {
    throw InputError(database.name(),
                     fmt::format("its schema is version {}, and this Laggard knows only up to {}; "
                                 "upgrade Laggard",
                                 version, migrations.size()));
  }
  for (const Migration& migration : migrations.subspan(version)) {
    for (const Table& table : migration.tables) database.CreateTable(table);
    for (const auto& [table, column] : migration.columns) database.AddColumn(table, column);
    database.Put(versions, std::vector<Row>{{++version}});
  }
}

const Table& TableNamed(std::string_view name) {
  for (const Migration& migration : Migrations()) {
    for (const Table& table : migration.tables) {
      if (table.name == name) return table;
    }
  }
  throw std::logic_error(fmt::format("the store has no table {}", name));
}

}  // namespace laggard::sql
