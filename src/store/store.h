#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "model/fleet.h"

namespace laggard {

// The numbers are stored: add to them, never renumber.
enum class PieceKind : uint8_t {
  kReport,    // the JSON report
  kCharts,    // JobCharts
  kWindow,    // a WindowSummary
  kReadings,  // frames that stand alone
  kProfiles,  // the same
};

// A part of what is kept of a job. It replaces an earlier one of the same job, kind and name.
struct Piece {
  std::string job_key;
  PieceKind kind = PieceKind::kReport;
  std::string name;
  std::string host;
  int64_t start_ns = 0;
  int64_t end_ns = 0;
  std::string bytes;

  bool operator==(const Piece&) const = default;
};

// A GPU served a job.
struct GpuUse {
  std::string job_key;
  RankIdentity rank;

  bool operator==(const GpuUse&) const = default;
};

// A small document that all servers of a store share: a silence, the rules, an alert's state.
struct Setting {
  std::string group;
  std::string name;
  std::string text;  // empty removes it

  bool operator==(const Setting&) const = default;
};

// In these an empty field restricts nothing.
struct JobFilter {
  std::string job;  // as JobIsSelected reads it
  std::string user;
  std::vector<std::string> hosts;  // any of them
  std::optional<JobState> state;
  TimeRange updated;
  size_t most = 1000;  // those updated last, and in that order
};

struct IncidentFilter {
  std::string job_key;
  std::string user;
  std::vector<std::string> hosts;
  std::string gpu_uuid;
  bool only_open = false;
  TimeRange opened;
  size_t most = 1000;  // those opened last, and in that order
};

struct PieceFilter {
  std::string job_key;  // required
  PieceKind kind = PieceKind::kReport;
  std::vector<std::string> hosts;
  TimeRange time;        // that a piece overlaps
  size_t most = 100000;  // those that start last; they are given by start, and then by name
};

struct GpuUseFilter {
  std::string job_key;
  std::vector<std::string> gpu_uuids;
  std::vector<std::string> hosts;
};

// Thread-safe. A write is durable and seen by all reads when it returns, and may be repeated: each
// row replaces the one of its key. Failures throw std::runtime_error, and a later call may succeed.
class Store {
 public:
  virtual ~Store() = default;

  virtual void PutJobs(std::span<const JobEntry> jobs) = 0;
  virtual void PutIncidents(std::span<const Incident> incidents) = 0;
  virtual void PutPieces(std::span<const Piece> pieces) = 0;
  virtual void PutGpuUses(std::span<const GpuUse> uses) = 0;
  virtual void PutSetting(const Setting& setting) = 0;

  virtual std::vector<JobEntry> Jobs(const JobFilter& filter) = 0;
  virtual std::vector<Incident> Incidents(const IncidentFilter& filter) = 0;
  virtual std::vector<Piece> Pieces(const PieceFilter& filter) = 0;
  virtual std::vector<GpuUse> GpuUses(const GpuUseFilter& filter) = 0;
  virtual std::vector<Setting> Settings(const std::string& group) = 0;

  // Removes windows, readings and profiles that ended before `details_before_ns`, and all that is
  // kept of jobs last updated before `jobs_before_ns`.
  virtual void Expire(int64_t details_before_ns, int64_t jobs_before_ns) = 0;
};

// `address` is a DuckDB file or "clickhouse://...". Makes or migrates the schema, and refuses a
// newer one.
std::unique_ptr<Store> OpenStore(const std::string& address);

}  // namespace laggard
