#include "server/snapshot_data.h"

#include <algorithm>

#include "recording/chart_codec.h"
#include "report/json_reader.h"

namespace laggard {
namespace {

// A view reads no more than this many of the latest pieces in its time.
constexpr size_t kMostPiecesViewed = 8192;

class SnapshotData : public JobData {
 public:
  SnapshotData(std::shared_ptr<const JobSnapshot> snapshot, Store& store, const Outbox& outbox)
      : snapshot_(std::move(snapshot)),
        key_(JobKey(snapshot_->entry.identity)),
        store_(store),
        outbox_(outbox) {}

  const JobEntry& entry() override { return snapshot_->entry; }
  const JobReport& report() override { return snapshot_->verdict->report; }
  const JobCharts& charts() override { return snapshot_->verdict->charts; }

  std::vector<WindowSummary> Windows(TimeRange time, size_t most) override {
    std::map<uint64_t, WindowSummary> by_number;
    const auto pieces = Gather(PieceKind::kWindow, {}, time, most + 1, {});
    if (pieces.size() > 2 * most) return {};
    for (const SharedPiece& piece : pieces) {
      WindowSummary window;
      recording::Decode(piece->bytes, window);
      by_number[window.number] = std::move(window);
    }
    for (const WindowSummary& window : snapshot_->verdict->provisional_windows) {
      if (time.Overlaps(window.start_ns, window.end_ns)) by_number[window.number] = window;
    }
    if (by_number.size() > most) return {};
    // The store may hold provisional windows that a later look has folded into one.
    std::vector<WindowSummary> windows;
    for (auto& [number, window] : by_number) {
      if (number < charts().overview.number) windows.push_back(std::move(window));
    }
    return windows;
  }

  std::vector<std::unique_ptr<NodeSource>> Readings(const std::vector<std::string>& hosts,
                                                    TimeRange time) override {
    return OpenReadings(
        Gather(PieceKind::kReadings, hosts, time, kMostPiecesViewed, snapshot_->readings));
  }

  std::vector<std::unique_ptr<ProfileSource>> Profiles(const std::vector<std::string>& hosts,
                                                       TimeRange time) override {
    return OpenProfiles(
        Gather(PieceKind::kProfiles, hosts, time, kMostPiecesViewed, snapshot_->profiles));
  }

 private:
  // The stored pieces and then the newer ones. The outbox is asked first, since they leave it for
  // the store.
  std::vector<SharedPiece> Gather(PieceKind kind, const std::vector<std::string>& hosts,
                                  TimeRange time, size_t most, std::vector<SharedPiece> newer) {
    std::ranges::move(outbox_.Waiting(key_, kind), std::back_inserter(newer));
    std::vector<SharedPiece> pieces = Shared(store_.Pieces({key_, kind, hosts, time, most}));
    std::ranges::copy_if(newer, std::back_inserter(pieces), [&](const SharedPiece& piece) {
      return time.Overlaps(piece->start_ns, piece->end_ns) &&
             (hosts.empty() || std::ranges::count(hosts, piece->host) > 0);
    });
    return pieces;
  }

  const std::shared_ptr<const JobSnapshot> snapshot_;
  const std::string key_;
  Store& store_;
  const Outbox& outbox_;
};

}  // namespace

std::unique_ptr<JobData> DataOf(std::shared_ptr<const JobSnapshot> snapshot, Store& store,
                                const Outbox& outbox) {
  return std::make_unique<SnapshotData>(std::move(snapshot), store, outbox);
}

std::shared_ptr<const JobSnapshot> ReadSnapshot(Store& store, const JobEntry& entry) {
  const std::string key = JobKey(entry.identity);
  const std::vector<Piece> reports = store.Pieces({.job_key = key, .kind = PieceKind::kReport});
  if (reports.empty()) return nullptr;
  const auto verdict =
      std::make_shared<JobVerdict>(std::move(ParseJsonReport(reports[0].bytes).at(0)));
  for (const Piece& piece : store.Pieces({.job_key = key, .kind = PieceKind::kCharts}))
    recording::Decode(piece.bytes, verdict->charts);
  return std::make_shared<JobSnapshot>(entry, verdict);
}

}  // namespace laggard
