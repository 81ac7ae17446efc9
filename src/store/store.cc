#include "store/store.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <tuple>

#include "store/rows.h"
#include "store/schema.h"

namespace laggard {
namespace {

using sql::Condition;
using sql::Row;
using sql::Texts;

// Keeps each statement small.
template <typename Item>
void InBatches(const std::vector<Item>& items, const auto& take) {
  constexpr size_t kBatch = 2048;
  for (size_t at = 0; at < items.size(); at += kBatch) {
    take(std::span(items).subspan(at, std::min(kBatch, items.size() - at)));
  }
}

void AndOverlaps(Condition& where, const std::string& start, const std::string& end,
                 const TimeRange& range) {
  if (range.from_ns != TimeRange().from_ns) where.And(end + " >= ?", {range.from_ns});
  if (range.to_ns != TimeRange().to_ns) where.And(start + " <= ?", {range.to_ns});
}

// DuckDB tests a bare IN only after it has read each row's bytes. Within a function it is tested
// first, though item by item.
void AndIsOnHosts(Condition& where, const Texts& hosts) {
  constexpr size_t kFewHosts = 128;
  const Condition bare = Condition().IsAnyOf("host", hosts);
  const bool few = !hosts.empty() && hosts.size() <= kFewHosts;
  where.And(few ? "coalesce(" + bare.sql() + ", 1 = 0)" : bare.sql(), bare.values());
}

// As JobIsSelected. "/" and "`" are the bytes after "." and "_".
void AndIsSelected(Condition& where, const std::string& job) {
  if (job.empty()) return;
  where.And(
      "job_key = ? OR job_id = ? OR (slurm_job != '' AND job_id >= ? AND job_id < ?) OR "
      "array_id = ? OR (array_id >= ? AND array_id < ?)",
      {job, job, job + ".", job + "/", job, job + "_", job + "`"});
}

Row KeyOf(const sql::Table& table, const Row& row) {
  Row key;
  for (size_t i = 0; i < row.size(); ++i) {
    if (std::ranges::count(table.key, table.columns[i].name) > 0) key.push_back(row[i]);
  }
  return key;
}

class SqlStore : public Store {
 public:
  explicit SqlStore(const std::string& address) : database_(sql::OpenDatabase(address)) {
    Migrate(*database_, sql::Migrations());
  }

  void PutJobs(std::span<const JobEntry> jobs) override { Put(jobs); }
  void PutIncidents(std::span<const Incident> incidents) override { Put(incidents); }
  void PutPieces(std::span<const Piece> pieces) override { Put(pieces); }
  void PutGpuUses(std::span<const GpuUse> uses) override { Put(uses); }
  void PutSetting(const Setting& setting) override { Put(std::span(&setting, 1)); }

  std::vector<JobEntry> Jobs(const JobFilter& filter) override {
    Condition where;
    where.Is("user_name", filter.user).HasAnyOf("hosts", filter.hosts);
    if (filter.state) where.Is("state", std::string(Name(*filter.state)));
    AndIsSelected(where, filter.job);
    AndOverlaps(where, "updated_ns", "updated_ns", filter.updated);
    return Get<JobEntry>(where, "updated_ns DESC, job_key", filter.most);
  }

  std::vector<Incident> Incidents(const IncidentFilter& filter) override {
    Condition where;
    where.Is("job_key", filter.job_key).Is("user_name", filter.user);
    where.HasAnyOf("hosts", filter.hosts);
    if (!filter.gpu_uuid.empty()) where.HasAnyOf("gpu_uuids", {filter.gpu_uuid});
    if (filter.only_open) where.And("resolved_ns IS NULL");
    AndOverlaps(where, "opened_ns", "opened_ns", filter.opened);
    return Get<Incident>(where, "opened_ns DESC, id", filter.most);
  }

  // The names come first, so that the database reads and sorts no bytes that are not wanted.
  std::vector<Piece> Pieces(const PieceFilter& filter) override {
    Condition where;
    where.And("job_key = ? AND kind = ?", {filter.job_key, static_cast<int64_t>(filter.kind)});
    AndIsOnHosts(where, filter.hosts);
    AndOverlaps(where, "start_ns", "end_ns", filter.time);
    const std::vector<Row> listed = Select({"pieces",
                                            {{"name"}, {"start_ns", sql::Type::kInteger}},
                                            where,
                                            "start_ns DESC, name DESC",
                                            filter.most});
    std::vector<Piece> pieces;
    InBatches(listed, [&](std::span<const Row> batch) {
      std::ranges::move(ListedPieces(where, batch), std::back_inserter(pieces));
    });
    std::ranges::sort(pieces, {},
                      [](const Piece& piece) { return std::tie(piece.start_ns, piece.name); });
    return pieces;
  }

  std::vector<GpuUse> GpuUses(const GpuUseFilter& filter) override {
    Condition where;
    where.Is("job_key", filter.job_key).IsAnyOf("gpu_uuid", filter.gpu_uuids);
    return Get<GpuUse>(where.IsAnyOf("host", filter.hosts), "job_key, \"rank\", host, gpu_uuid");
  }

  std::vector<Setting> Settings(const std::string& group) override {
    return Get<Setting>(Condition().And("topic = ? AND body != ''", {group}), "name");
  }

  // A job's own row goes last, so that a later call finishes what a failed one began.
  void Expire(int64_t details_before_ns, int64_t jobs_before_ns) override {
    const Row old_details = {static_cast<int64_t>(PieceKind::kWindow),
                             static_cast<int64_t>(PieceKind::kReadings),
                             static_cast<int64_t>(PieceKind::kProfiles), details_before_ns};
    database_->Delete("pieces", Condition().And("kind IN (?, ?, ?) AND end_ns < ?", old_details));
    const Condition is_old = Condition().And("updated_ns < ?", {jobs_before_ns});
    InBatches(Names("jobs", "job_key", is_old), [&](std::span<const std::string> keys) {
      for (const char* table : {"pieces", "gpu_uses", "incidents"}) {
        database_->Delete(table, Condition().IsAnyOf("job_key", keys));
      }
      database_->Delete("jobs", Condition(is_old).IsAnyOf("job_key", keys));
    });
    ForgetRemovedSettings(is_old);
  }

 private:
  template <typename Record>
  void Put(std::span<const Record> records) {
    const sql::Table& table = sql::TableOf<Record>();
    std::vector<Row> rows;
    std::set<Row> keys;
    for (const Record& record : std::views::reverse(records)) {
      Row row = sql::ToRow(record);
      if (keys.insert(KeyOf(table, row)).second) rows.push_back(std::move(row));
    }
    if (!rows.empty()) database_->Put(table, rows);
  }

  std::vector<Row> Select(const sql::Selection& selection) {
    // To older ClickHouse a limit of 0 is none.
    return selection.most == 0 ? std::vector<Row>() : database_->Select(selection);
  }

  template <typename Record>
  std::vector<Record> Get(const Condition& where, const char* order = "", size_t most = SIZE_MAX) {
    const sql::Table& table = sql::TableOf<Record>();
    std::vector<Record> records;
    for (Row& row : Select({table.name, table.columns, where, order, most})) {
      records.push_back(sql::FromRow<Record>(std::move(row)));
    }
    return records;
  }

  Texts Names(const char* table, const char* column, const Condition& where) {
    Texts names;
    for (Row& row : Select({table, {{column}}, where})) {
      names.push_back(std::get<std::string>(std::move(row[0])));
    }
    return names;
  }

  // `listed` has names and starts, the latest first. The starts spare a search of the job's other
  // pieces, unless one has been replaced meanwhile.
  std::vector<Piece> ListedPieces(Condition where, std::span<const Row> listed) {
    Texts names;
    for (const Row& row : listed) names.push_back(std::get<std::string>(row[0]));
    where.IsAnyOf("name", names);
    std::vector<Piece> pieces = Get<Piece>(Condition(where).And(
        "start_ns >= ? AND start_ns <= ?", {listed.back()[1], listed.front()[1]}));
    if (pieces.size() < names.size()) return Get<Piece>(where);
    return pieces;
  }

  // An empty row hides a setting's earlier ones in ClickHouse, so they have to go together.
  void ForgetRemovedSettings(const Condition& is_old) {
    const Condition is_removed = Condition(is_old).And("body = ''");
    const Texts topics = Names("documents", "topic", is_removed);
    for (const std::string& topic : std::set(topics.begin(), topics.end())) {
      InBatches(Names("documents", "name", Condition(is_removed).And("topic = ?", {topic})),
                [&](std::span<const std::string> names) {
                  database_->Delete(
                      "documents",
                      Condition(is_old).And("topic = ?", {topic}).IsAnyOf("name", names));
                });
    }
  }

  const std::unique_ptr<sql::Database> database_;
};

}  // namespace

std::unique_ptr<Store> OpenStore(const std::string& address) {
  return std::make_unique<SqlStore>(address);
}

}  // namespace laggard
