#include "agent/ship_shelf.h"

#include <unistd.h>

#include <algorithm>
#include <tuple>

#include "agent/agent.h"
#include "agent/stack_request.h"
#include "base/time.h"
#include "config/node_folder.h"
#include "recording/frame.h"
#include "recording/new_identity.h"

namespace laggard {
namespace {

namespace fs = std::filesystem;
using recording::RecordingKind;

// A shared folder may hold thousands of files, so it is listed when its time has changed, for a
// little while after since that time is coarse, and now and then since NFS caches it.
constexpr int64_t kListAfterChangeNs = 2 * kSecondNs;
constexpr int64_t kListAtLeastEveryNs = 15 * kSecondNs;
// How long a recording that nobody is known to write must have been still.
constexpr int64_t kStillAfterRankNs = kSecondNs;
constexpr int64_t kStillUnseenNs = 5 * kSecondNs;

bool MayBeOf(const std::string& host, const std::string& name) {
  const std::string stem = recording::FileStem({.process = {.host = host}}, "");
  return name.starts_with(stem.substr(0, stem.rfind('-')));
}

bool Writes(const RankProcess& rank, const LocalRecording& recording) {
  const Process& writer = recording.process;
  // In containers, the ranks of one job after another have the same pids.
  return (recording.kind == RecordingKind::kReadings ||
          (rank.process.pid == writer.pid && JobIdOf(rank.process) == JobIdOf(writer))) &&
         rank.process.host == writer.host && rank.folder == recording.folder;
}

}  // namespace

RecordingShelf::RecordingShelf(const ShipperSettings& settings, bool is_finished)
    : settings_(settings), is_finished_(is_finished) {
  for (const fs::path& path : settings.folders) {
    if (!is_finished && settings.hosts.empty()) break;
    folders_[CanonicalFolder(path)] = {.is_permanent = true,
                                       .hosts = {settings.hosts.begin(), settings.hosts.end()}};
  }
  for (const fs::path& path : settings.spools)
    folders_[CanonicalFolder(path)] = {.is_spooled = true, .is_permanent = true};
}

void RecordingShelf::Update(std::span<const ShippedRank> ranks, int64_t now_ns, bool is_hurried) {
  NoteRanks(ranks, now_ns);
  ListFolders(now_ns, is_hurried);
  for (auto& [id, recording] : recordings_) {
    if (!recording.gone_ns) MeasureSegments(recording, now_ns);
  }
  // A writer's last act may have been to begin a segment.
  if (FindEndedWriters(ranks, now_ns, is_hurried)) ListFolders(now_ns, true);
  NameJobs();
  std::set<fs::path> in_use;
  for (const auto& [id, recording] : recordings_) in_use.insert(recording.folder);
  std::erase_if(folders_, [&](const auto& entry) {
    const auto& [path, folder] = entry;
    if (folder.is_permanent || folder.has_ranks || in_use.contains(path)) return false;
    std::error_code error;
    return !folder.is_spooled || !fs::exists(path, error);
  });
}

void RecordingShelf::NoteRanks(std::span<const ShippedRank> ranks, int64_t now_ns) {
  for (auto& [path, folder] : folders_) folder.has_ranks = false;
  for (const auto& [rank, details] : ranks) {
    const bool is_spooled = std::ranges::any_of(folders_, [&](const auto& entry) {
      return entry.second.is_spooled && IsWithin(rank.folder.native(), entry.first.native());
    });
    Folder& folder = folders_[rank.folder];
    folder.is_spooled = is_spooled;
    folder.has_ranks = true;
    if (!is_spooled) folder.hosts.insert(rank.process.host);
    if (std::ranges::none_of(recordings_, [&](const auto& entry) {
          return entry.second.kind == RecordingKind::kOperations && Writes(rank, entry.second);
        })) {
      folder.list_until_ns = now_ns;
    }
  }
}

void RecordingShelf::ListFolders(int64_t now_ns, bool all) {
  // Folders that are found on the way sort after their parent, and so are listed too.
  for (auto& [path, folder] : folders_) {
    std::error_code error;
    const fs::file_time_type modified = fs::last_write_time(path, error);
    if (std::exchange(folder.modified, modified) != modified)
      folder.list_until_ns = now_ns + kListAfterChangeNs;
    if (!all && now_ns > folder.list_until_ns && now_ns < folder.listed_ns + kListAtLeastEveryNs)
      continue;
    folder.listed_ns = now_ns;
    // A listing may show a new segment and miss the one made just before it.
    if (List(path, folder)) List(path, folder);
  }
}

// Returns true if it found a new segment.
bool RecordingShelf::List(const fs::path& path, Folder& folder) {
  bool has_news = false;
  std::set<std::string> still_there;
  std::error_code error;
  for (fs::directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name.ends_with(recording::kFileSuffix)) {
      const bool is_new = !folder.taken.contains(name);
      if (is_new && !Take(entry->path(), folder)) continue;
      has_news |= is_new;
      still_there.insert(name);
    } else if (std::error_code ignored; (folder.is_spooled || is_finished_) &&
                                        !entry->is_symlink(ignored) &&
                                        entry->is_directory(ignored)) {
      folders_.try_emplace(entry->path(), Folder{.is_spooled = folder.is_spooled});
    }
  }
  if (error) {
    folder.taken.merge(still_there);
  } else {
    folder.taken = std::move(still_there);
  }
  return has_news;
}

bool RecordingShelf::Take(const fs::path& path, Folder& folder) {
  const bool takes_all = folder.hosts.empty();
  if (!takes_all && std::ranges::none_of(folder.hosts, [&](const std::string& host) {
        return MayBeOf(host, path.filename());
      })) {
    return false;
  }
  std::optional<LocalRecording> found = OpenSegment(path);
  if (!found || (!takes_all && !folder.hosts.contains(found->process.host))) return false;
  found->is_spooled = folder.is_spooled;
  const auto [entry, is_new] = recordings_.try_emplace(found->id, *found);
  LocalRecording& recording = entry->second;
  // A copy in another folder must not be mistaken for the spool's file.
  if (!is_new && (is_finished_ || recording.folder == found->folder)) {
    recording.segments.merge(found->segments);
    recording.begin_ns = std::min(recording.begin_ns, found->begin_ns);
    recording.changed_ns = std::max(recording.changed_ns, found->changed_ns);
  }
  return true;
}

bool RecordingShelf::FindEndedWriters(std::span<const ShippedRank> ranks, int64_t now_ns,
                                      bool is_hurried) {
  bool found = false;
  for (auto& [id, recording] : recordings_) {
    if (recording.gone_ns) continue;
    if (std::ranges::any_of(ranks,
                            [&](const ShippedRank& one) { return Writes(one.rank, recording); })) {
      recording.was_seen_living = true;
      continue;
    }
    const int64_t still_ns =
        recording.was_seen_living ? (is_hurried ? 0 : kStillAfterRankNs) : kStillUnseenNs;
    if (!is_finished_ && (now_ns - recording.changed_ns < still_ns || IsHeldOpen(recording)))
      continue;
    recording.gone_ns = now_ns;
    found = true;
  }
  return found;
}

void RecordingShelf::NameJobs() {
  for (auto& [id, recording] : recordings_) {
    if (recording.kind == RecordingKind::kReadings || !recording.job_id.empty()) continue;
    recording.job_id = JobIdOf(recording.process);
    if (recording.job_id.empty() && recording.kind == RecordingKind::kOperations)
      recording.job_id = IdFromCommunicators(recording);
  }
  // Profiles of a process with no id go where its operations go.
  for (auto& [id, profiles] : recordings_) {
    if (profiles.kind != RecordingKind::kProfiles || !profiles.job_id.empty()) continue;
    const auto owner = std::ranges::find_if(recordings_, [&](const auto& entry) {
      return entry.second.kind == RecordingKind::kOperations &&
             Writes({.process = entry.second.process, .folder = entry.second.folder}, profiles);
    });
    if (owner != recordings_.end()) {
      profiles.job_id = owner->second.job_id;
    } else if (profiles.gone_ns) {
      profiles.job_id = IdFromCommunicators(profiles);
    }
  }
}

void RecordingShelf::RemoveSegment(LocalRecording& recording, uint64_t number) {
  unlink(recording.segments.at(number).path.c_str());
  recording.segments.erase(number);
}

void RecordingShelf::RemoveBefore(LocalRecording& recording, recording::Position durable) {
  if (!recording.is_spooled) return;
  // The first segment of a process with no id names its job, to a later agent too.
  const size_t kept =
      recording.kind == RecordingKind::kOperations && JobIdOf(recording.process).empty() ? 1 : 0;
  while (recording.segments.size() > kept + 1) {
    const uint64_t number =
        std::next(recording.segments.begin(), static_cast<ptrdiff_t>(kept))->first;
    if (number >= durable.segment) break;
    RemoveSegment(recording, number);
  }
}

void RecordingShelf::Retire(uint64_t recording_id) {
  LocalRecording recording = std::move(recordings_.extract(recording_id).mapped());
  if (!recording.is_spooled) return;
  while (!recording.segments.empty()) RemoveSegment(recording, recording.segments.begin()->first);
  const auto folder = folders_.find(recording.folder);
  if (folder != folders_.end() && !folder->second.has_ranks) RemoveStackRequest(recording.folder);
}

bool RecordingShelf::KeepWithinLimit() {
  // The last segment of a recording that has ended goes only when no other is left to drop.
  std::vector<std::tuple<bool, int64_t, uint64_t, uint64_t>> droppable;
  uint64_t bytes = 0;
  for (const auto& [id, recording] : recordings_) {
    if (!recording.is_spooled) continue;
    for (const auto& [number, segment] : recording.segments) {
      bytes += segment.bytes;
      const bool is_last = number == recording.segments.rbegin()->first;
      if (!is_last || recording.gone_ns)
        droppable.emplace_back(is_last, segment.modified_ns, number, id);
    }
  }
  if (bytes <= settings_.max_spool_bytes) return true;
  std::ranges::sort(droppable);
  for (const auto& [is_last, modified_ns, number, id] : droppable) {
    if (bytes <= settings_.max_spool_bytes) break;
    bytes -= recordings_.at(id).segments.at(number).bytes;
    RemoveSegment(recordings_.at(id), number);
  }
  return droppable.empty();
}

}  // namespace laggard
