#include "server/outbox.h"

#include <fmt/format.h>

#include <utility>

#include "recording/chart_codec.h"
#include "report/json_report.h"

namespace laggard {
namespace {

constexpr size_t kMostWaitingBytes = 256 << 20;
constexpr size_t kBytesPerWrite = 16 << 20;

class PieceBatch {
 public:
  explicit PieceBatch(Store& store) : store_(store) {}

  void Add(Piece piece) {
    bytes_ += piece.bytes.size();
    pieces_.push_back(std::move(piece));
    if (bytes_ >= kBytesPerWrite) Write();
  }

  void Write() {
    if (!pieces_.empty()) store_.PutPieces(std::exchange(pieces_, {}));
    bytes_ = 0;
  }

 private:
  Store& store_;
  std::vector<Piece> pieces_;
  size_t bytes_ = 0;
};

}  // namespace

SharedPiece WindowPiece(const std::string& job_key, const WindowSummary& window) {
  return std::make_shared<Piece>(job_key, PieceKind::kWindow, fmt::format("{:012}", window.number),
                                 "", window.start_ns, window.end_ns, recording::Encode(window));
}

void Outbox::Post(SharedPiece piece) {
  const std::scoped_lock lock(mutex_);
  Posted<SharedPiece>& slot = pieces_[{piece->job_key, piece->kind, piece->name}];
  piece_bytes_ += piece->bytes.size() - (slot.row ? slot.row->bytes.size() : 0);
  slot = {std::move(piece), ++posted_};
}

void Outbox::Post(const JobEntry& entry, std::shared_ptr<const JobVerdict> verdict,
                  const std::vector<Incident>& incidents) {
  const std::string key = JobKey(entry.identity);
  for (const WindowSummary& window : verdict->provisional_windows) Post(WindowPiece(key, window));
  const std::scoped_lock lock(mutex_);
  jobs_[key] = {{entry, std::move(verdict)}, ++posted_};
  for (const Incident& incident : incidents) incidents_[incident.id] = {incident, posted_};
}

void Outbox::Post(const std::vector<GpuUse>& uses) {
  const std::scoped_lock lock(mutex_);
  uses_.insert(uses_.end(), uses.begin(), uses.end());
  ++posted_;
}

uint64_t Outbox::Ticket() const {
  const std::scoped_lock lock(mutex_);
  return posted_;
}

bool Outbox::IsWritten(uint64_t ticket) const {
  const std::scoped_lock lock(mutex_);
  return ticket <= written_;
}

bool Outbox::full() const {
  const std::scoped_lock lock(mutex_);
  return piece_bytes_ > kMostWaitingBytes;
}

std::vector<SharedPiece> Outbox::Waiting(const std::string& job_key, PieceKind kind) const {
  const std::scoped_lock lock(mutex_);
  std::vector<SharedPiece> waiting;
  for (auto slot = pieces_.lower_bound({job_key, kind, ""}); slot != pieces_.end(); ++slot) {
    if (slot->second.row->job_key != job_key || slot->second.row->kind != kind) break;
    waiting.push_back(slot->second.row);
  }
  return waiting;
}

void Outbox::WriteTo(Store& store) {
  std::unique_lock lock(mutex_);
  const uint64_t ticket = posted_;
  if (ticket == written_) return;
  const auto pieces = pieces_;
  const auto jobs = jobs_;
  const std::vector<GpuUse> uses = uses_;
  std::vector<Incident> incidents;
  incidents.reserve(incidents_.size());
  for (const auto& [id, incident] : incidents_) incidents.push_back(incident.row);
  lock.unlock();

  PieceBatch batch(store);
  for (const auto& [key, piece] : pieces) batch.Add(*piece.row);
  std::vector<JobEntry> entries;
  for (const auto& [key, job] : jobs) {
    const auto& [entry, verdict] = job.row;
    const int64_t start_ns = entry.start_ns.value_or(0);
    const int64_t end_ns = entry.end_ns.value_or(0);
    batch.Add(
        {key, PieceKind::kReport, "", "", start_ns, end_ns, CompactJsonReport(verdict->report)});
    batch.Add(
        {key, PieceKind::kCharts, "", "", start_ns, end_ns, recording::Encode(verdict->charts)});
    entries.push_back(entry);
  }
  // A job is listed only once its parts can be read.
  batch.Write();
  if (!uses.empty()) store.PutGpuUses(uses);
  if (!incidents.empty()) store.PutIncidents(incidents);
  if (!entries.empty()) store.PutJobs(entries);

  lock.lock();
  written_ = ticket;
  const auto is_written = [&](const auto& slot) { return slot.second.ticket <= ticket; };
  for (const auto& slot : pieces_) {
    if (is_written(slot)) piece_bytes_ -= slot.second.row->bytes.size();
  }
  std::erase_if(pieces_, is_written);
  std::erase_if(jobs_, is_written);
  std::erase_if(incidents_, is_written);
  uses_.erase(uses_.begin(), uses_.begin() + static_cast<std::ptrdiff_t>(uses.size()));
}

}  // namespace laggard
