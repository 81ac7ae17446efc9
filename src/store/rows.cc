#include "store/rows.h"

#include <zstd.h>

#include <algorithm>
#include <stdexcept>

#include "base/parse_number.h"
#include "base/time.h"
#include "base/unix_clock.h"
#include "store/schema.h"

namespace laggard::sql {
namespace {

template <typename Field>
concept NamedEnum = requires(Field field) { Name(field); };

template <typename Field>
constexpr Type TypeOf() {
  if (std::is_same_v<Field, Texts>) return Type::kTexts;
  if (std::is_same_v<Field, std::string> || NamedEnum<Field>) return Type::kText;
  if (std::is_same_v<Field, std::optional<double>>) return Type::kOptionalReal;
  return std::is_scalar_v<Field> ? Type::kInteger : Type::kOptionalInteger;
}

template <typename Field>
Value ToValue(Field field) {
  if constexpr (NamedEnum<Field>) {
    return std::string(Name(field));
  } else if constexpr (TypeOf<Field>() == Type::kInteger) {
    return static_cast<int64_t>(field);
  } else if constexpr (requires { field.has_value(); }) {
    return field ? ToValue(*field) : Value();
  } else {
    return field;
  }
}

template <>
Value ToValue(double field) {
  return field;
}

// A name that only a later release knows leaves the field as it is.
template <NamedEnum Field>
void ReadName(const std::string& name, Field& field) {
  try {
    for (int number = 0; number <= UINT8_MAX; ++number) {
      if (Name(static_cast<Field>(number)) != name) continue;
      field = static_cast<Field>(number);
      return;
    }
  } catch (const std::out_of_range&) {
    return;
  }
}

template <typename Field>
void ReadValue(Value value, Field& field) {
  if (std::holds_alternative<std::monostate>(value)) return;
  if constexpr (NamedEnum<Field>) {
    ReadName(std::get<std::string>(value), field);
  } else if constexpr (TypeOf<Field>() == Type::kOptionalReal) {
    field = std::get<double>(value);
  } else if constexpr (TypeOf<Field>() == Type::kOptionalInteger) {
    field = static_cast<Field::value_type>(std::get<int64_t>(value));
  } else if constexpr (TypeOf<Field>() == Type::kInteger) {
    field = static_cast<Field>(std::get<int64_t>(value));
  } else {
    field = std::get<Field>(std::move(value));
  }
}

// Each `Visit` gives `column` a record's fields, to be read or filled in, and returns its table.

void VisitIdentity(JobIdentity& job, const auto& column) {
  std::string key = JobKey(job);
  column("job_key", key);
  column("job_id", job.id);
  column("cluster", job.slurm.cluster);
  column("slurm_job", job.slurm.job);
  column("slurm_step", job.slurm.step);
  column("restart_count", job.slurm.restart_count);
  column("array_id", job.array_id);
  column("job_name", job.name);
  column("user_name", job.user);
  column("slurm_partition", job.partition);
}

std::string_view Visit(JobEntry& job, const auto& column) {
  VisitIdentity(job.identity, column);
  column("state", job.state);
  column("server", job.server);
  column("updated_ns", job.updated_ns);
  column("start_ns", job.start_ns);
  column("end_ns", job.end_ns);
  column("hosts", job.hosts);
  column("ranks", job.ranks);
  column("operations", job.operations);
  column("collectives_matched", job.collectives_matched);
  column("findings", job.findings);
  column("open_incidents", job.open_incidents);
  column("slowdown", job.slowdown);
  column("gpu_hours_lost", job.gpu_hours_lost);
  column("slowest_rank_ratio", job.slowest_rank_ratio);
  column("step_p50_s", job.step_p50_s);
  column("headline", job.headline);
  column("simulated", job.simulated);
  column("thinned", job.thinned);
  return "jobs";
}

std::string ToItem(const std::string& text) { return text; }
template <typename Number>
std::string ToItem(const std::optional<Number>& number) {
  return number ? std::to_string(*number) : "";
}

void ReadItem(const std::string& item, std::string& text) { text = item; }
template <typename Number>
void ReadItem(const std::string& item, std::optional<Number>& number) {
  number = ParseNumber<Number>(item);
}

// Lists of one length, with an item for each rank.
void VisitRanks(std::vector<RankIdentity>& ranks, const auto& column) {
  const auto list = [&](const char* name, const auto& field_of) {
    Texts items;
    for (RankIdentity& rank : ranks) items.push_back(ToItem(*field_of(rank)));
    column(name, items);
    ranks.resize(std::max(ranks.size(), items.size()));
    for (size_t i = 0; i < items.size(); ++i) ReadItem(items[i], *field_of(ranks[i]));
  };
  list("ranks", [](RankIdentity& rank) { return &rank.rank; });
  list("rank_hosts", [](RankIdentity& rank) { return &rank.host; });
  list("pids", [](RankIdentity& rank) { return &rank.pid; });
  list("gpu_indexes", [](RankIdentity& rank) { return &rank.gpu.index; });
  list("gpu_uuids", [](RankIdentity& rank) { return &rank.gpu.uuid; });
  list("gpu_pci_addresses", [](RankIdentity& rank) { return &rank.gpu.pci_address; });
}

std::string_view Visit(Incident& incident, const auto& column) {
  VisitIdentity(incident.job, column);
  column("id", incident.id);
  column("finding_id", incident.finding_id);
  column("kind", incident.kind);
  column("pattern", incident.pattern);
  column("cause", incident.cause);
  column("summary", incident.summary);
  column("evidence", incident.evidence);
  column("advice", incident.advice);
  column("hosts", incident.hosts);
  VisitRanks(incident.ranks, column);
  column("start_ns", incident.start_ns);
  column("end_ns", incident.end_ns);
  column("peer_wait_share", incident.peer_wait_share);
  column("speedup_if_fixed", incident.speedup_if_fixed);
  column("gpu_hours_lost", incident.gpu_hours_lost);
  column("opened_ns", incident.opened_ns);
  column("resolved_ns", incident.resolved_ns);
  return "incidents";
}

std::string_view Visit(Piece& piece, const auto& column) {
  const bool lasts = piece.kind == PieceKind::kReport || piece.kind == PieceKind::kCharts;
  int64_t end_day = lasts ? 0 : piece.end_ns / (86'400 * kSecondNs);
  column("job_key", piece.job_key);
  column("kind", piece.kind);
  column("name", piece.name);
  column("host", piece.host);
  column("start_ns", piece.start_ns);
  column("end_ns", piece.end_ns);
  column("end_day", end_day);
  column("bytes", piece.bytes);
  return "pieces";
}

std::string_view Visit(GpuUse& use, const auto& column) {
  int32_t rank = use.rank.rank.value_or(-1);  // a key cannot be null
  column("job_key", use.job_key);
  column("host", use.rank.host);
  column("gpu_uuid", use.rank.gpu.uuid);
  column("rank", rank);
  column("pid", use.rank.pid);
  column("gpu_index", use.rank.gpu.index);
  column("gpu_pci_address", use.rank.gpu.pci_address);
  if (rank != -1) use.rank.rank = rank;
  return "gpu_uses";
}

std::string_view Visit(Setting& setting, const auto& column) {
  int64_t updated_ns = UnixNowNs();
  column("topic", setting.group);
  column("name", setting.name);
  column("body", setting.text);
  column("updated_ns", updated_ns);
  return "documents";
}

void Compress(Piece& piece) {
  if (piece.kind != PieceKind::kReport) return;
  std::string packed(ZSTD_compressBound(piece.bytes.size()), '\0');
  const size_t size =
      ZSTD_compress(packed.data(), packed.size(), piece.bytes.data(), piece.bytes.size(), 1);
  if (ZSTD_isError(size) != 0) throw std::runtime_error(ZSTD_getErrorName(size));
  piece.bytes = packed.substr(0, size);
}

void Decompress(Piece& piece) {
  constexpr uint64_t kMostBytes = 1ULL << 31;  // zstd's codes for failure are larger
  if (piece.kind != PieceKind::kReport) return;
  const uint64_t size = ZSTD_getFrameContentSize(piece.bytes.data(), piece.bytes.size());
  std::string report(size <= kMostBytes ? size : 0, '\0');
  if (size > kMostBytes || ZSTD_decompress(report.data(), report.size(), piece.bytes.data(),
                                           piece.bytes.size()) != size) {
    throw std::runtime_error("the stored report of job " + piece.job_key + " is damaged");
  }
  piece.bytes = std::move(report);
}

}  // namespace

template <typename Record>
const Table& TableOf() {
  static const Table table = [] {
    Record record;
    std::vector<Column> columns;
    Table named = TableNamed(Visit(record, [&]<typename Field>(const char* name, Field&) {
      columns.push_back({name, TypeOf<Field>()});
    }));
    named.columns = columns;
    return named;
  }();
  return table;
}

template <typename Record>
Row ToRow(Record record) {
  if constexpr (std::is_same_v<Record, Piece>) Compress(record);
  Row row;
  Visit(record, [&](const char*, auto& field) { row.push_back(ToValue(std::move(field))); });
  return row;
}

template <typename Record>
Record FromRow(Row row) {
  Record record;
  size_t next = 0;
  Visit(record, [&](const char*, auto& field) { ReadValue(std::move(row.at(next++)), field); });
  if constexpr (std::is_same_v<Record, Piece>) Decompress(record);
  return record;
}

#define LAGGARD_STORED(Record)             \
  template const Table& TableOf<Record>(); \
  template Row ToRow(Record);              \
  template Record FromRow(Row)
LAGGARD_STORED(JobEntry);
LAGGARD_STORED(Incident);
LAGGARD_STORED(Piece);
LAGGARD_STORED(GpuUse);
LAGGARD_STORED(Setting);

}  // namespace laggard::sql
