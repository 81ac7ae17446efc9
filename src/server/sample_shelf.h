#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "diagnosis/disturbance.h"
#include "recording/messages.h"
#include "recording/shipment.h"
#include "server/outbox.h"

namespace laggard {

// Cuts a job's recordings of readings and profiles into pieces that stand alone, posts them to the
// store, and keeps the latest at hand.
class SampleShelf {
 public:
  SampleShelf(std::string job_key, Outbox& outbox)
      : job_key_(std::move(job_key)), outbox_(outbox) {}

  // Returns the stretches in which a profiler may have slowed the job. Bad frames are skipped.
  std::vector<Disturbance> Add(const recording::Parcel& parcel);
  // Posts the pieces that are still open.
  void Flush();

  // The latest pieces, open ones included.
  std::vector<SharedPiece> Latest(PieceKind kind) const;
  // Where `Latest` begins to be whole; empty if it is all that there ever was.
  std::optional<int64_t> horizon_ns() const { return horizon_ns_; }

  // What frames that follow depend on, as parcels that `Add` takes. Call `Flush` first.
  std::vector<recording::Parcel> Context() const;
  // For a shelf that is made from a checkpoint: what the store has of the time before.
  void Recall(Store& store);

 private:
  struct Series {
    recording::RecordingKind kind = {};
    std::optional<recording::Identity> identity;
    std::map<uint32_t, Device> devices;
    std::map<std::pair<uint32_t, Property>, std::string> labels;
    // The open piece.
    std::string frames;
    std::set<uint32_t> devices_used;
    uint64_t first_serial = 0;
    int64_t start_ns = 0;
    int64_t end_ns = 0;
  };

  static std::string Preamble(const Series& series, bool all_devices);
  SharedPiece PieceOf(uint64_t recording_id, const Series& series) const;
  void Seal(uint64_t recording_id, Series& series);
  void Keep(SharedPiece piece);

  const std::string job_key_;
  Outbox& outbox_;
  std::map<uint64_t, Series> series_;
  std::map<std::pair<int64_t, std::string>, SharedPiece> latest_;  // by end and name
  size_t latest_bytes_ = 0;
  std::optional<int64_t> horizon_ns_;
};

// `pieces` may come in any order, and twice.
std::vector<std::unique_ptr<NodeSource>> OpenReadings(const std::vector<SharedPiece>& pieces);
std::vector<std::unique_ptr<ProfileSource>> OpenProfiles(const std::vector<SharedPiece>& pieces);

std::vector<SharedPiece> Shared(std::vector<Piece> pieces);

}  // namespace laggard
