#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/file.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <filesystem>
#include <mutex>
#include <optional>
#include <thread>

#include "base/duckdb.h"
#include "base/error.h"
#include "base/file_descriptor.h"
#include "store/database.h"

namespace laggard::sql {
namespace {

// A checkpoint rewrites a whole row group, which at the default of 122,880 rows is gigabytes.
constexpr int kRowGroupSize = 2048;
constexpr std::string_view kMemoryLimit = "384MB";
// Of rows written since the file was opened, DuckDB 1.5 reads the bytes of those that a query does
// not want too. Opening it anew bounds that.
constexpr size_t kBytesPerOpening = 128 << 20;
constexpr uint64_t kLogBytesPerCheckpoint = 16 << 20;
constexpr uint64_t kCheckpointSpareBytes = 256 << 20;  // for the row groups that it rewrites

// A list is a line for each item, in ASCII: "%" and two digits stand for another byte, and a lone
// "%" for an empty item.
std::string JoinLines(const Texts& items) {
  std::string lines;
  for (const std::string& item : items) {
    if (!lines.empty()) lines += '\n';
    if (item.empty()) lines += '%';
    for (const char c : item) {
      if (c >= ' ' && c <= '~' && c != '%') {
        lines += c;
      } else {
        lines += fmt::format("%{:02X}", static_cast<uint8_t>(c));
      }
    }
  }
  return lines;
}

Texts SplitLines(std::string_view lines) {
  Texts items(lines.empty() ? 0 : 1);
  for (size_t i = 0; i < lines.size(); ++i) {
    if (lines[i] == '\n') {
      items.emplace_back();
    } else if (lines[i] != '%') {
      items.back() += lines[i];
    } else if (i + 2 < lines.size() && lines[i + 1] != '\n') {
      uint8_t byte = 0;
      std::from_chars(&lines[i + 1], &lines[i + 2] + 1, byte, 16);
      items.back() += static_cast<char>(byte);
      i += 2;
    }
  }
  return items;
}

// ATTACH and SET take no parameters.
std::string Literal(std::string_view text) {
  std::string quoted = "'";
  for (const char c : text) quoted.append(c == '\'' ? 2 : 1, c);
  return quoted + "'";
}

// Text is a BLOB, since a VARCHAR takes only UTF-8.
std::string Definition(const Column& column) {
  constexpr std::array kTypes = {"BIGINT DEFAULT 0", "BIGINT", "DOUBLE", "BLOB DEFAULT ''",
                                 "VARCHAR"};
  return fmt::format("\"{}\" {}", column.name, kTypes.at(static_cast<size_t>(column.type)));
}

std::vector<DuckDb::Parameter> Parameters(const Condition& where) {
  std::vector<DuckDb::Parameter> parameters;
  for (const Value& value : where.values()) {
    if (const auto* text = std::get_if<std::string>(&value)) {
      parameters.emplace_back(DuckDb::Blob{*text});
    } else if (const auto* texts = std::get_if<Texts>(&value)) {
      parameters.emplace_back(JoinLines(*texts));
    } else {
      parameters.emplace_back(std::get<int64_t>(value));
    }
  }
  return parameters;
}

void Append(DuckDb& db, const Value& value) {
  if (const auto* text = std::get_if<std::string>(&value)) return db.AppendBlob(*text);
  if (const auto* texts = std::get_if<Texts>(&value)) return db.AppendText(JoinLines(*texts));
  if (const auto* real = std::get_if<double>(&value)) return db.AppendNumber(*real);
  if (const auto* integer = std::get_if<int64_t>(&value)) return db.AppendSigned(*integer);
  db.AppendSigned(std::nullopt);
}

Value Read(const DuckDb::Rows& rows, size_t row, size_t column, Type type) {
  if (type == Type::kText) return std::string(rows.Text(row, column));
  if (type == Type::kTexts) return SplitLines(rows.Text(row, column));
  if (type != Type::kInteger && rows.IsNull(row, column)) return {};
  if (type == Type::kOptionalReal) return rows.Number(row, column);
  return rows.Integer(row, column);
}

// A server that has just been killed holds it a moment longer. Sets errno if it fails.
bool TakeLock(const FileDescriptor& file) {
  for (int tries = 40; flock(file.number(), LOCK_EX | LOCK_NB) != 0; --tries) {
    if (errno != EWOULDBLOCK || tries == 0) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  return true;
}

class DuckDbFile : public Database {
 public:
  // DuckDB's own lock would lapse whenever the file is opened anew.
  explicit DuckDbFile(const std::string& path)
      : path_(std::filesystem::absolute(path)),
        lock_(open((path_ + ".lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600)) {
    if (path_.find('?') != std::string::npos) {
      throw InputError(path_, "DuckDB cannot keep its log beside a path with a ? in it");
    }
    if (lock_.valid() && TakeLock(lock_)) return;
    throw InputError(path_, errno == EWOULDBLOCK
                                ? "another server is using this store; several servers can share "
                                  "only a ClickHouse store"
                                : std::strerror(errno));
  }

  std::string name() const override { return path_; }

  void CreateTable(const Table& table) override {
    Texts columns;
    std::ranges::transform(table.columns, std::back_inserter(columns), Definition);
    Use([&](DuckDb& db) {
      db.Query(
          fmt::format("CREATE TABLE IF NOT EXISTS {} ({})", table.name, fmt::join(columns, ", ")));
    });
  }

  void AddColumn(const std::string& table, const Column& column) override {
    Use([&](DuckDb& db) {
      db.Query(
          fmt::format("ALTER TABLE {} ADD COLUMN IF NOT EXISTS {}", table, Definition(column)));
    });
  }

  // There is no primary key, whose index would have to stay in memory.
  void Put(const Table& table, std::span<const Row> rows) override {
    Texts same_key;
    for (const std::string& column : table.key) {
      same_key.push_back(fmt::format(R"({0}."{1}" = staged."{1}")", table.name, column));
    }
    Write([&](DuckDb& db) {
      db.Query(fmt::format("CREATE TEMP TABLE staged AS SELECT {} FROM {} LIMIT 0",
                           NameList(table.columns), table.name));
      db.BeginAppending("staged");
      for (const Row& row : rows) {
        for (const Value& value : row) {
          Append(db, value);
          if (const auto* text = std::get_if<std::string>(&value)) written_bytes_ += text->size();
        }
        db.EndRow();
      }
      db.EndAppending();
      db.Query(
          fmt::format("BEGIN; DELETE FROM {0} USING staged WHERE {1}; "
                      "INSERT INTO {0} BY NAME FROM staged; COMMIT; DROP TABLE staged",
                      table.name, fmt::join(same_key, " AND ")));
    });
  }

  std::vector<Row> Select(const Selection& selection) override {
    std::vector<Row> found;
    const auto take = [&](const DuckDb::Rows& rows) {
      for (size_t row = 0; row < rows.size(); ++row) {
        Row& values = found.emplace_back();
        for (const Column& column : selection.columns) {
          values.push_back(Read(rows, row, values.size(), column.type));
        }
      }
    };
    Use([&](DuckDb& db) {
      db.QueryWith(selection.Sql(selection.table), Parameters(selection.where), take);
    });
    return found;
  }

  void Delete(const std::string& table, const Condition& where) override {
    Write([&](DuckDb& db) {
      db.QueryWith(fmt::format("DELETE FROM {} WHERE {}", table, where.sql()), Parameters(where));
    });
  }

 private:
  void Open() {
    written_bytes_ = 0;
    db_.emplace();
    db_->Query(
        fmt::format("SET memory_limit = '{}'; SET temp_directory = {}; "
                    "SET checkpoint_threshold = '1TB'; PRAGMA disable_checkpoint_on_shutdown; "
                    "ATTACH {} AS store (TYPE duckdb, ROW_GROUP_SIZE {}); USE store; "
                    "CREATE TEMP MACRO hasAny(a, b) AS "
                    "list_has_any(string_split(a, chr(10)), string_split(b, chr(10)))",
                    kMemoryLimit, Literal(path_ + ".tmp"), Literal(path_), kRowGroupSize));
  }

  // After a failed write DuckDB refuses everything, so any failure closes the file.
  void Use(const std::function<void(DuckDb&)>& work) {
    const std::scoped_lock lock(mutex_);
    try {
      if (!db_) Open();
      work(*db_);
    } catch (const std::exception& error) {
      db_.reset();
      throw InputError(path_, error.what());
    }
  }

  // DuckDB 1.5 may never open a file again whose checkpoint met a full disk, so it makes none by
  // itself. Without room for one the log just grows.
  void Write(const std::function<void(DuckDb&)>& work) {
    Use([&](DuckDb& db) {
      std::error_code absent;
      uint64_t log_bytes = std::filesystem::file_size(path_ + ".wal", absent);
      if (absent) log_bytes = 0;
      const bool reopen = written_bytes_ >= kBytesPerOpening;
      if ((reopen || log_bytes >= kLogBytesPerCheckpoint) &&
          std::filesystem::space(path_).available >= 2 * log_bytes + kCheckpointSpareBytes) {
        db.Query("CHECKPOINT store");
        if (reopen) Open();
      }
      work(*db_);
    });
  }

  const std::string path_;
  const FileDescriptor lock_;
  std::mutex mutex_;
  std::optional<DuckDb> db_;
  size_t written_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Database> OpenDuckDbFile(const std::string& path) {
  return std::make_unique<DuckDbFile>(path);
}

}  // namespace laggard::sql
