#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <tuple>
#include <vector>

#include "model/job_charts.h"
#include "model/job_report.h"
#include "store/store.h"

namespace laggard {

using SharedPiece = std::shared_ptr<const Piece>;

// A job's verdict at one moment. It is shared between threads, and so never changes.
struct JobVerdict {
  JobReport report;
  JobCharts charts;
  std::vector<WindowSummary> provisional_windows;
};

// What waits to be written to the store, of which only each row's latest version is kept. It lets
// the analysis go on while the store is slow or away. Thread-safe.
class Outbox {
 public:
  void Post(SharedPiece piece);
  void Post(const JobEntry& entry, std::shared_ptr<const JobVerdict> verdict,
            const std::vector<Incident>& incidents);
  void Post(const std::vector<GpuUse>& uses);

  // `IsWritten` holds for a ticket once all that was posted before it is in the store.
  uint64_t Ticket() const;
  bool IsWritten(uint64_t ticket) const;
  bool full() const;
  std::vector<SharedPiece> Waiting(const std::string& job_key, PieceKind kind) const;

  // Call it from one thread. If the store throws, all is kept for the next call.
  void WriteTo(Store& store);

 private:
  template <typename Row>
  struct Posted {
    Row row;
    uint64_t ticket = 0;
  };
  using JobRows = std::pair<JobEntry, std::shared_ptr<const JobVerdict>>;

  mutable std::mutex mutex_;
  std::map<std::tuple<std::string, PieceKind, std::string>, Posted<SharedPiece>> pieces_;
  std::map<std::string, Posted<JobRows>> jobs_;
  std::map<std::string, Posted<Incident>> incidents_;
  std::vector<GpuUse> uses_;
  size_t piece_bytes_ = 0;
  uint64_t posted_ = 0;
  uint64_t written_ = 0;
};

SharedPiece WindowPiece(const std::string& job_key, const WindowSummary& window);

}  // namespace laggard
