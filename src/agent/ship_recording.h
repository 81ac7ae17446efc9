#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "model/process.h"
#include "recording/shipment.h"

namespace laggard {

// A recording on this node's disk, as the shipper knows it.
struct LocalRecording {
  struct Segment {
    std::filesystem::path path;
    uint64_t bytes = 0;
    int64_t modified_ns = 0;
  };

  uint64_t id = 0;
  recording::RecordingKind kind = {};
  Process process;
  std::filesystem::path folder;
  bool is_spooled = false;
  std::map<uint64_t, Segment> segments;  // by number
  int64_t begin_ns = 0;                  // of its first data; 0 if unknown
  int64_t changed_ns = 0;                // when it last grew
  bool was_seen_living = false;
  std::optional<int64_t> gone_ns;  // when its writer was found to have gone
  std::string job_id;              // empty for readings, and until it is known
};

// The recording of which `path` is a segment, with that one alone. Nothing if it is no plain
// segment of a format that is known, or is not yet one.
std::optional<LocalRecording> OpenSegment(const std::filesystem::path& path);

// Takes the sizes and times of its segments anew, and forgets those that were removed.
void MeasureSegments(LocalRecording& recording, int64_t now_ns);

// True if its own process or this one has one of its segments open.
bool IsHeldOpen(const LocalRecording& recording);

// The id of the job of a process that has none: that of the first of its largest communicators.
// Empty while more of them may come. The same frames always give the same id.
std::string IdFromCommunicators(const LocalRecording& recording);

struct FramesRead {
  std::string frames;
  recording::Position to;
  bool is_at_end = false;
};

// The sound frames after `from`, until they come to `bytes_wanted`. It goes on past damage and
// missing segments, and stops at one that cannot be read for now.
FramesRead ReadFrames(const LocalRecording& recording, recording::Position from,
                      size_t bytes_wanted);

}  // namespace laggard
