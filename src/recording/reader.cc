#include "recording/reader.h"

#include <filesystem>
#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "recording/recording_source.h"
#include "recording/sample_sources.h"

namespace laggard {
namespace {

using recording::BlockType;
using recording::Identity;
using recording::SegmentQueue;

// `type` says what the segment holds.
std::optional<Identity> ReadIdentity(const std::string& path, BlockType& type) {
  constexpr size_t kReadAheadBytes = 2048;
  recording::SegmentReader reader(path);
  for (std::string content; reader.Next(type, content, kReadAheadBytes);) {
    if (type != BlockType::kIdentity && type != BlockType::kNodeIdentity &&
        type != BlockType::kProfileIdentity)
      continue;
    try {
      Identity identity;
      Decode(content, identity);
      return identity;
    } catch (const recording::MalformedBlock&) {
      continue;
    }
  }
  return std::nullopt;
}

// Sorts segment files into the processes that wrote them.
class Sorter {
 public:
  explicit Sorter(bool following) : following_(following) {}

  // Returns false if the file does not say, or not yet, who wrote it.
  bool Add(const std::string& path, OpenedRecordings& opened) {
    std::optional<Identity> identity;
    BlockType type{};
    try {
      identity = ReadIdentity(path, type);
    } catch (const InputError& error) {
      std::error_code ignored;
      if (following_ && !std::filesystem::exists(path, ignored)) return false;
      opened.problems.push_back({path, error.cause()});
      return true;
    }
    if (!identity) return false;
    std::shared_ptr<SegmentQueue>& queue = queues_[identity->recording_id];
    if (!queue) {
      queue = std::make_shared<SegmentQueue>();
      Process& process = identity->process;
      if (type == BlockType::kNodeIdentity) {
        opened.nodes.push_back(OpenNodeSegments(std::move(process.host), queue, following_));
      } else if (type == BlockType::kProfileIdentity) {
        opened.profiles.push_back(OpenProfileSegments(std::move(process), queue, following_));
      } else {
        opened.sources.push_back(
            std::make_unique<recording::RecordingSource>(std::move(process), queue, following_));
      }
    }
    queue->Add(identity->segment, path);
    return true;
  }

 private:
  bool following_;
  std::unordered_map<uint64_t, std::shared_ptr<SegmentQueue>> queues_;
};

}  // namespace

bool IsRecording(std::string_view head) {
  using recording::kFileHeaderBytes;
  using recording::kFileMagic;
  const bool cut_in_magic = head.size() > 1 && kFileMagic.starts_with(head);
  const bool damaged_header =
      head.size() > kFileHeaderBytes && recording::ParseFrameHeader(head.substr(kFileHeaderBytes));
  return head.starts_with(kFileMagic) || cut_in_magic || damaged_header;
}

OpenedRecordings OpenRecordings(const std::vector<std::string>& paths) {
  OpenedRecordings opened;
  Sorter sorter(/*following=*/false);
  for (const std::string& path : paths) {
    if (!sorter.Add(path, opened)) {
      opened.problems.push_back(
          {path, "the recording is cut off or damaged before it says which process wrote it"});
    }
  }
  return opened;
}

struct RecordingFollower::State {
  std::string folder;
  Sorter sorter{/*following=*/true};
  std::unordered_set<std::string> known_paths;
};

RecordingFollower::RecordingFollower(std::string folder)
    : state_(std::make_unique<State>(std::move(folder))) {}

RecordingFollower::~RecordingFollower() = default;

OpenedRecordings RecordingFollower::Poll() {
  namespace fs = std::filesystem;
  OpenedRecordings opened;
  std::error_code error;
  for (fs::directory_iterator entry(state_->folder, error);
       !error && entry != fs::directory_iterator(); entry.increment(error)) {
    const std::string& path = entry->path().native();
    std::error_code ignored;
    if (path.ends_with(recording::kFileSuffix) && !state_->known_paths.contains(path) &&
        entry->is_regular_file(ignored) && state_->sorter.Add(path, opened)) {
      state_->known_paths.insert(path);
    }
  }
  return opened;
}

}  // namespace laggard
