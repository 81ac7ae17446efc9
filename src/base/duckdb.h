#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>

namespace laggard {

// A DuckDB database, for Parquet and for the store. The library is loaded by the first of these,
// so nothing else needs it installed. It never installs or loads an extension, and so cannot reach
// a network. Every failure is a std::runtime_error.
//
// SQL must hold no user's text: bind it. DuckDB reads file names as patterns: name a file by
// FileDescriptor::path().
class DuckDb {
 public:
  // Some rows of a query's result. A null reads as NaN or as empty text.
  class Rows {
   public:
    virtual ~Rows() = default;
    virtual size_t size() const = 0;
    virtual double Number(size_t row, size_t column) const = 0;          // of a DOUBLE column
    virtual std::string_view Text(size_t row, size_t column) const = 0;  // of a VARCHAR or BLOB one
    virtual int64_t Integer(size_t row, size_t column) const = 0;        // of a BIGINT column
    virtual bool IsNull(size_t row, size_t column) const = 0;
  };

  struct Blob {
    std::string bytes;
  };
  using Parameter = std::variant<int64_t, std::string, Blob>;  // text must be UTF-8

  // An empty `path` keeps the database in memory.
  explicit DuckDb(const std::string& path = "", const char* library = "libduckdb.so");
  ~DuckDb();
  DuckDb(const DuckDb&) = delete;
  DuckDb& operator=(const DuckDb&) = delete;

  void Query(const std::string& sql, const std::function<void(const Rows&)>& take_rows = {});
  // One statement, with a parameter for each "?".
  void QueryWith(const std::string& sql, std::span<const Parameter> parameters,
                 const std::function<void(const Rows&)>& take_rows = {});

  // Adds rows to a table, a value at a time. Empty values are null; text must be UTF-8.
  void BeginAppending(const std::string& table);
  void AppendSigned(std::optional<int64_t> value);
  void AppendUnsigned(std::optional<uint64_t> value);
  void AppendText(std::string_view value);
  void AppendNumber(double value);
  void AppendBlob(std::string_view bytes);  // never null
  void EndRow();
  void EndAppending();

 private:
  struct Session;
  std::unique_ptr<Session> session_;
};

}  // namespace laggard
