#include <fmt/format.h>

#include "base/duckdb.h"
#include "report/labels.h"
#include "report/timeline_writer.h"

namespace laggard {
namespace {

// Rows wait in a database on disk, since DuckDB writes Parquet only from a whole table.
class ParquetWriter : public TimelineWriter {
 public:
  explicit ParquetWriter(const std::string& path) : path_(path), database_(path + ".duckdb") {
    database_.Query(
        "SET memory_limit = '256MB';"
        "CREATE TABLE operations (job VARCHAR, rank INTEGER, host VARCHAR, pid BIGINT,"
        " gpu INTEGER, communicator VARCHAR, operation VARCHAR, sequence UBIGINT, bytes UBIGINT,"
        " data_type VARCHAR, peer INTEGER, timing VARCHAR, enqueue_ns BIGINT, start_ns BIGINT,"
        " end_ns BIGINT, wait_ns BIGINT)");
    database_.BeginAppending("operations");
  }

  void Add(const std::string& job_id, const RankIdentity& rank,
           std::span<const AlignedOperation> operations) override {
    const std::string job = ValidUtf8(job_id);
    const std::string host = ValidUtf8(rank.host);
    for (const AlignedOperation& operation : operations) {
      database_.AppendText(job);
      database_.AppendSigned(rank.rank);
      database_.AppendText(host);
      database_.AppendSigned(rank.pid);
      database_.AppendSigned(rank.gpu.index);
      AppendOperation(operation);
      database_.EndRow();
    }
    written_ += operations.size();
  }

  uint64_t Finish() override {
    database_.EndAppending();
    database_.Query(fmt::format(
        "COPY (SELECT *, end_ns - start_ns - wait_ns AS transfer_ns FROM operations) TO '{}'"
        " (FORMAT parquet, COMPRESSION zstd)",
        path_));
    return written_;
  }

 private:
  template <typename Number>
  static std::optional<Number> Unless(Number value, Number unknown) {
    return value == unknown ? std::nullopt : std::optional(value);
  }

  void AppendOperation(const AlignedOperation& operation) {
    database_.AppendText(CommunicatorLabel(operation.communicator));
    database_.AppendText(Name(operation.function));
    database_.AppendUnsigned(Unless(operation.sequence, kUnknownSequence));
    database_.AppendUnsigned(Unless<uint64_t>(operation.bytes, 0));
    database_.AppendText(operation.data_type == DataType::kUnknown ? ""
                                                                   : Name(operation.data_type));
    database_.AppendSigned(Unless(operation.peer, -1));
    database_.AppendText(Name(operation.timing));
    database_.AppendSigned(operation.enqueue_ns);
    database_.AppendSigned(operation.start_ns);
    database_.AppendSigned(operation.end_ns);
    database_.AppendSigned(operation.wait_ns);
  }

  std::string path_;
  DuckDb database_;
  uint64_t written_ = 0;
};

}  // namespace

std::unique_ptr<TimelineWriter> MakeParquetWriter(const std::string& path) {
  return std::make_unique<ParquetWriter>(path);
}

}  // namespace laggard
