#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <vector>

#include "server/job_intake.h"
#include "server/live_analysis.h"

namespace laggard {

// The files beside a job's journal: its checkpoint, and the mark that its last verdict is stored.
// Failures throw, naming the file.
class JobFolder {
 public:
  struct Checkpoint {
    JournalPlace place;
    std::vector<recording::Parcel> sample_context;
    std::unique_ptr<LiveAnalysis> analysis;  // null if another version wrote it
  };

  // The folder of a job within a server's. Its name holds nothing of the key.
  static std::filesystem::path PathOf(const std::filesystem::path& jobs, const std::string& key);

  explicit JobFolder(std::filesystem::path path);  // makes it if need be

  const std::filesystem::path& path() const { return path_; }

  // Empty if there is none.
  std::optional<Checkpoint> ReadCheckpoint(bool with_analysis) const;
  // Writes one that counts only after `CommitCheckpoint`.
  void StageCheckpoint(const JournalPlace& place, std::vector<recording::Parcel> sample_context,
                       const LiveAnalysis& analysis) const;
  void CommitCheckpoint() const;
  uint64_t checkpoint_bytes() const;

  // The journal's end at the time.
  std::optional<uint64_t> concluded_at() const;
  void MarkConcluded(uint64_t journal_end) const;
  void UnmarkConcluded() const;

 private:
  std::filesystem::path path_;
};

}  // namespace laggard
