#include "base/duckdb.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <array>
#include <cstring>
#include <limits>
#include <stdexcept>
#include <utility>
#include <vector>

namespace laggard {
namespace {

// The part of DuckDB's C API (duckdb.h, 1.0 and later) that is used here. Its conda-forge package
// has no header.
using Handle = void*;
using Status = int;  // 0 is success

struct Result {
  std::array<uint64_t, 6> opaque;
};

// Up to 12 bytes lie in `bytes`; longer text has a 4-byte prefix there and then its address.
struct StoredText {
  uint32_t length;
  std::array<char, 12> bytes;
};

// Converts to whichever function pointer it is assigned to.
struct Symbol {
  void* address;

  template <typename Function>
  operator Function*() const {
    return reinterpret_cast<Function*>(address);
  }
};

struct Api {
  void* library;

  Symbol Find(const char* name) const {
    void* address = dlsym(library, fmt::format("duckdb_{}", name).c_str());
    if (address != nullptr) return {address};
    throw std::runtime_error(fmt::format("DuckDB 1.0 or newer is needed: {}", dlerror()));
  }

  Status (*create_config)(Handle*) = Find("create_config");
  Status (*set_config)(Handle, const char*, const char*) = Find("set_config");
  void (*destroy_config)(Handle*) = Find("destroy_config");
  Status (*open_ext)(const char*, Handle*, Handle, char**) = Find("open_ext");
  void (*close)(Handle*) = Find("close");
  void (*free)(void*) = Find("free");
  Status (*connect)(Handle, Handle*) = Find("connect");
  void (*disconnect)(Handle*) = Find("disconnect");
  Status (*query)(Handle, const char*, Result*) = Find("query");
  Status (*prepare)(Handle, const char*, Handle*) = Find("prepare");
  const char* (*prepare_error)(Handle) = Find("prepare_error");
  void (*destroy_prepare)(Handle*) = Find("destroy_prepare");
  Status (*bind_int64)(Handle, uint64_t, int64_t) = Find("bind_int64");
  Status (*bind_text)(Handle, uint64_t, const char*, uint64_t) = Find("bind_varchar_length");
  Status (*bind_blob)(Handle, uint64_t, const void*, uint64_t) = Find("bind_blob");
  Status (*execute_prepared)(Handle, Result*) = Find("execute_prepared");
  const char* (*result_error)(Result*) = Find("result_error");
  void (*destroy_result)(Result*) = Find("destroy_result");
  Handle (*fetch_chunk)(Result) = Find("fetch_chunk");
  void (*destroy_data_chunk)(Handle*) = Find("destroy_data_chunk");
  uint64_t (*chunk_size)(Handle) = Find("data_chunk_get_size");
  uint64_t (*chunk_column_count)(Handle) = Find("data_chunk_get_column_count");
  Handle (*chunk_vector)(Handle, uint64_t) = Find("data_chunk_get_vector");
  void* (*vector_data)(Handle) = Find("vector_get_data");
  uint64_t* (*vector_validity)(Handle) = Find("vector_get_validity");
  Status (*appender_create)(Handle, const char*, const char*, Handle*) = Find("appender_create");
  Status (*append_null)(Handle) = Find("append_null");
  Status (*append_int64)(Handle, int64_t) = Find("append_int64");
  Status (*append_uint64)(Handle, uint64_t) = Find("append_uint64");
  Status (*append_text)(Handle, const char*, uint64_t) = Find("append_varchar_length");
  Status (*append_double)(Handle, double) = Find("append_double");
  Status (*append_blob)(Handle, const void*, uint64_t) = Find("append_blob");
  Status (*appender_end_row)(Handle) = Find("appender_end_row");
  Status (*appender_close)(Handle) = Find("appender_close");
  const char* (*appender_error)(Handle) = Find("appender_error");
  Status (*appender_destroy)(Handle*) = Find("appender_destroy");
};

// The library is never unloaded.
Api LoadApi(const char* library) {
  void* loaded = dlopen(library, RTLD_LAZY | RTLD_LOCAL);
  if (loaded != nullptr) return {loaded};
  throw std::runtime_error(
      fmt::format("Parquet and the server's store need DuckDB's library ({}); install libduckdb, "
                  "or add its folder to LD_LIBRARY_PATH",
                  dlerror()));
}

// DuckDB's messages go on to quote the SQL.
std::string FirstLine(const char* message) {
  return message == nullptr ? "DuckDB failed" : std::string(message, std::strcspn(message, "\n"));
}

class Chunk : public DuckDb::Rows {
 public:
  Chunk(const Api& api, Handle chunk) : api_(api), chunk_(chunk) {
    for (uint64_t i = 0; i < api.chunk_column_count(chunk); ++i) {
      Handle vector = api.chunk_vector(chunk, i);
      columns_.push_back({api.vector_data(vector), api.vector_validity(vector)});
    }
  }
  ~Chunk() override { api_.destroy_data_chunk(&chunk_); }
  Chunk(const Chunk&) = delete;
  Chunk& operator=(const Chunk&) = delete;

  size_t size() const override { return api_.chunk_size(chunk_); }

  double Number(size_t row, size_t column) const override {
    const auto* number = Cell<double>(row, column);
    return number != nullptr ? *number : std::numeric_limits<double>::quiet_NaN();
  }

  std::string_view Text(size_t row, size_t column) const override {
    const auto* text = Cell<StoredText>(row, column);
    if (text == nullptr) return {};
    const char* start = text->bytes.data();
    if (text->length > text->bytes.size()) {
      std::memcpy(static_cast<void*>(&start), &text->bytes[4], sizeof start);
    }
    return {start, text->length};
  }

  int64_t Integer(size_t row, size_t column) const override {
    const auto* number = Cell<int64_t>(row, column);
    return number != nullptr ? *number : 0;
  }

  bool IsNull(size_t row, size_t column) const override {
    return Cell<char>(row, column) == nullptr;
  }

 private:
  struct Column {
    const void* values;
    const uint64_t* valid_bits;  // null when all are valid
  };

  template <typename Value>
  const Value* Cell(size_t row, size_t column) const {
    const auto [values, valid_bits] = columns_[column];
    const bool valid = valid_bits == nullptr || (valid_bits[row / 64] >> (row % 64) & 1) != 0;
    return valid ? static_cast<const Value*>(values) + row : nullptr;
  }

  const Api& api_;
  Handle chunk_;
  std::vector<Column> columns_;
};

// `run` fills in the result.
void TakeResult(const Api& api, const std::function<Status(Result*)>& run,
                const std::function<void(const DuckDb::Rows&)>& take_rows) {
  Result result{};
  const std::unique_ptr<Result, void (*)(Result*)> owner(&result, api.destroy_result);
  if (run(&result) != 0) throw std::runtime_error(FirstLine(api.result_error(&result)));
  if (!take_rows) return;
  while (Handle chunk = api.fetch_chunk(result)) take_rows(Chunk(api, chunk));
}

Status Bind(const Api& api, Handle statement, uint64_t number, const DuckDb::Parameter& value) {
  if (const auto* text = std::get_if<std::string>(&value)) {
    return api.bind_text(statement, number, text->data(), text->size());
  }
  if (const auto* blob = std::get_if<DuckDb::Blob>(&value)) {
    return api.bind_blob(statement, number, blob->bytes.data(), blob->bytes.size());
  }
  return api.bind_int64(statement, number, std::get<int64_t>(value));
}

}  // namespace

struct DuckDb::Session {
  explicit Session(const char* library) : api(LoadApi(library)) {}
  ~Session() {
    api.appender_destroy(&appender);
    api.disconnect(&connection);
    api.close(&database);
    api.destroy_config(&config);
  }

  void CheckAppend(Status status) const {
    if (status != 0) throw std::runtime_error(FirstLine(api.appender_error(appender)));
  }

  const Api api;
  Handle config = nullptr;
  Handle database = nullptr;
  Handle connection = nullptr;
  Handle appender = nullptr;
};

DuckDb::DuckDb(const std::string& path, const char* library)
    : session_(std::make_unique<Session>(library)) {
  const Api& api = session_->api;
  std::vector<std::pair<const char*, const char*>> settings = {
      {"autoinstall_known_extensions", "false"},
      {"autoload_known_extensions", "false"},
      {"threads", "1"}};
  // Otherwise it spills into the current folder.
  if (path.empty()) settings.emplace_back("temp_directory", "");
  api.create_config(&session_->config);
  for (const auto& [name, value] : settings) {
    if (api.set_config(session_->config, name, value) != 0) {
      throw std::runtime_error(fmt::format("DuckDB refuses the setting {}", name));
    }
  }
  char* error = nullptr;
  if (api.open_ext(path.c_str(), &session_->database, session_->config, &error) != 0 ||
      api.connect(session_->database, &session_->connection) != 0) {
    const std::string message = FirstLine(error);
    api.free(error);
    throw std::runtime_error(message);
  }
}

DuckDb::~DuckDb() = default;

void DuckDb::Query(const std::string& sql, const std::function<void(const Rows&)>& take_rows) {
  const Api& api = session_->api;
  TakeResult(
      api, [&](Result* result) { return api.query(session_->connection, sql.c_str(), result); },
      take_rows);
}

void DuckDb::QueryWith(const std::string& sql, std::span<const Parameter> parameters,
                       const std::function<void(const Rows&)>& take_rows) {
  const Api& api = session_->api;
  Handle statement = nullptr;
  const std::unique_ptr<Handle, void (*)(Handle*)> owner(&statement, api.destroy_prepare);
  Status status = api.prepare(session_->connection, sql.c_str(), &statement);
  for (size_t i = 0; status == 0 && i < parameters.size(); ++i) {
    status = Bind(api, statement, i + 1, parameters[i]);
  }
  if (status != 0) throw std::runtime_error(FirstLine(api.prepare_error(statement)));
  TakeResult(
      api, [&](Result* result) { return api.execute_prepared(statement, result); }, take_rows);
}

void DuckDb::BeginAppending(const std::string& table) {
  Session& s = *session_;
  s.CheckAppend(s.api.appender_create(s.connection, nullptr, table.c_str(), &s.appender));
}

void DuckDb::AppendSigned(std::optional<int64_t> value) {
  const Session& s = *session_;
  s.CheckAppend(value ? s.api.append_int64(s.appender, *value) : s.api.append_null(s.appender));
}

void DuckDb::AppendUnsigned(std::optional<uint64_t> value) {
  const Session& s = *session_;
  s.CheckAppend(value ? s.api.append_uint64(s.appender, *value) : s.api.append_null(s.appender));
}

void DuckDb::AppendText(std::string_view value) {
  const Session& s = *session_;
  s.CheckAppend(value.empty() ? s.api.append_null(s.appender)
                              : s.api.append_text(s.appender, value.data(), value.size()));
}

void DuckDb::AppendNumber(double value) {
  session_->CheckAppend(session_->api.append_double(session_->appender, value));
}

void DuckDb::AppendBlob(std::string_view bytes) {
  const Session& s = *session_;
  s.CheckAppend(s.api.append_blob(s.appender, bytes.empty() ? "" : bytes.data(), bytes.size()));
}

void DuckDb::EndRow() { session_->CheckAppend(session_->api.appender_end_row(session_->appender)); }

void DuckDb::EndAppending() {
  session_->CheckAppend(session_->api.appender_close(session_->appender));
  session_->api.appender_destroy(&session_->appender);
}

}  // namespace laggard
