#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <span>
#include <string>

#include "agent/ship_recording.h"
#include "agent/shipper.h"

namespace laggard {

// The recordings that are this node's to ship: where they lie, whose they are, and whether they
// are still written.
class RecordingShelf {
 public:
  // With `is_finished`, every recording in and below `settings.folders` is taken as whole.
  RecordingShelf(const ShipperSettings& settings, bool is_finished);

  // When `is_hurried`, it waits for nothing more from a rank that was seen to end.
  void Update(std::span<const ShippedRank> ranks, int64_t now_ns, bool is_hurried);

  std::map<uint64_t, LocalRecording>& recordings() { return recordings_; }

  // Removes the segments before `durable`, if they are spooled.
  void RemoveBefore(LocalRecording& recording, recording::Position durable);
  // Forgets a recording that needs nothing more, and removes its files if they are spooled.
  void Retire(uint64_t recording_id);
  // Drops the oldest segments of a spool that is too large. Returns false if it had to.
  bool KeepWithinLimit();

 private:
  struct Folder {
    bool is_spooled = false;
    bool is_permanent = false;
    bool has_ranks = false;
    std::set<std::string> hosts;  // whose files are taken; all if it is empty
    std::set<std::string> taken;  // names of files
    std::filesystem::file_time_type modified;
    int64_t list_until_ns = 0;
    int64_t listed_ns = 0;
  };

  void NoteRanks(std::span<const ShippedRank> ranks, int64_t now_ns);
  void ListFolders(int64_t now_ns, bool all);
  bool List(const std::filesystem::path& path, Folder& folder);
  bool Take(const std::filesystem::path& path, Folder& folder);
  bool FindEndedWriters(std::span<const ShippedRank> ranks, int64_t now_ns, bool is_hurried);
  void NameJobs();
  void RemoveSegment(LocalRecording& recording, uint64_t number);

  const ShipperSettings& settings_;
  const bool is_finished_;
  std::map<std::filesystem::path, Folder> folders_;
  std::map<uint64_t, LocalRecording> recordings_;
};

}  // namespace laggard
