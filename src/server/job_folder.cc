#include "server/job_folder.h"

#include <fmt/format.h>

#include <fstream>

#include "base/hash.h"

namespace laggard {
namespace {

namespace fs = std::filesystem;

constexpr const char* kCheckpointName = "checkpoint";
constexpr const char* kStagedName = "checkpoint.new";
constexpr const char* kConcludedName = "concluded";
constexpr uint64_t kMostHeadBytes = 1 << 30;

// A checkpoint is a line with the journal's offset and the size and hash of a head, the head, and
// the analysis. The head is a Shipment, so every version reads it: a parcel without frames for the
// place in each recording, and one with frames for the context of each series of samples.
std::string EncodeHead(const JournalPlace& place, std::vector<recording::Parcel> sample_context) {
  recording::Shipment head{.job = place.job, .parcels = std::move(sample_context)};
  for (const auto& [id, known] : place.recordings) {
    head.parcels.push_back({.recording_id = id,
                            .kind = known.kind,
                            .to = known.position,
                            .closed = known.closed,
                            .thinned = place.thinned});
  }
  return Encode(head);
}

void Finish(std::ofstream& out, const fs::path& path) {
  out.close();
  if (!out) {
    const int error = errno;
    std::error_code ignored;
    fs::remove(path, ignored);
    throw std::system_error(error, std::generic_category(), path.string());
  }
  SyncPath(path);
}

}  // namespace

fs::path JobFolder::PathOf(const fs::path& jobs, const std::string& key) {
  return jobs / fmt::format("{:016x}{:016x}", HashText(key), HashText(key, 1));
}

JobFolder::JobFolder(fs::path path) : path_(std::move(path)) {
  if (fs::create_directory(path_)) SyncPath(path_.parent_path());
  fs::remove(path_ / kStagedName);
}

std::optional<JobFolder::Checkpoint> JobFolder::ReadCheckpoint(bool with_analysis) const {
  std::ifstream in(path_ / kCheckpointName, std::ios::binary);
  if (!in && errno == ENOENT) return std::nullopt;
  if (!in) throw std::system_error(errno, std::generic_category(), path_.string());
  const auto damage = [&] {
    return std::runtime_error(path_.string() +
                              ": its checkpoint is damaged; remove the folder to begin the job "
                              "again with what its nodes hold");
  };
  Checkpoint checkpoint;
  uint64_t size = 0;
  uint64_t hash = 0;
  if (!(in >> checkpoint.place.offset >> size >> hash).ignore() || size > kMostHeadBytes)
    throw damage();
  std::string bytes(size, '\0');
  in.read(bytes.data(), static_cast<std::streamsize>(size));
  if (HashText(bytes, checkpoint.place.offset) != hash) throw damage();

  recording::Shipment head;
  Decode(bytes, head);
  for (const recording::Parcel& parcel : head.parcels) {
    if (!parcel.frames.empty()) checkpoint.sample_context.push_back(parcel);
  }
  std::erase_if(head.parcels, [](const auto& parcel) { return !parcel.frames.empty(); });
  checkpoint.place.Pass(head);
  if (with_analysis) checkpoint.analysis = LiveAnalysis::Load(in);
  return checkpoint;
}

void JobFolder::StageCheckpoint(const JournalPlace& place,
                                std::vector<recording::Parcel> sample_context,
                                const LiveAnalysis& analysis) const {
  const fs::path path = path_ / kStagedName;
  const std::string head = EncodeHead(place, std::move(sample_context));
  std::ofstream out(path, std::ios::binary);
  out << place.offset << ' ' << head.size() << ' ' << HashText(head, place.offset) << '\n' << head;
  analysis.Save(out);
  Finish(out, path);
}

void JobFolder::CommitCheckpoint() const {
  fs::rename(path_ / kStagedName, path_ / kCheckpointName);
  SyncPath(path_);
}

uint64_t JobFolder::checkpoint_bytes() const {
  std::error_code error;
  const uint64_t bytes = fs::file_size(path_ / kCheckpointName, error);
  return error ? 0 : bytes;
}

std::optional<uint64_t> JobFolder::concluded_at() const {
  uint64_t offset = 0;
  return std::ifstream(path_ / kConcludedName) >> offset ? std::optional(offset) : std::nullopt;
}

void JobFolder::MarkConcluded(uint64_t journal_end) const {
  std::ofstream out(path_ / kConcludedName);
  out << journal_end << '\n';
  Finish(out, path_ / kConcludedName);
}

void JobFolder::UnmarkConcluded() const {
  if (fs::remove(path_ / kConcludedName)) SyncPath(path_);
}

}  // namespace laggard
