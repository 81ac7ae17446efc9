#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "model/block.h"
#include "model/profile.h"
#include "model/reading.h"

namespace laggard {

// True if a file that begins with `head` (after gunzip) is a segment of a recording.
bool IsRecording(std::string_view head);

// A file that could not be used.
struct RecordingProblem {
  std::string path;
  std::string cause;
};

struct OpenedRecordings {
  std::vector<std::unique_ptr<BlockSource>> sources;  // one for each process
  std::vector<RecordingProblem> problems;
  std::vector<std::unique_ptr<NodeSource>> nodes;        // one for each run of an agent
  std::vector<std::unique_ptr<ProfileSource>> profiles;  // one for each process and profiler
};

// Opens segment files, plain or gzipped, under any names and in any order.
OpenedRecordings OpenRecordings(const std::vector<std::string>& paths);

// Follows a folder that is still being written, or does not exist yet. A source's `Next` returns
// false at the end of what has been written, and resumes from there. Sources may outlive this.
class RecordingFollower {
 public:
  explicit RecordingFollower(std::string folder);
  ~RecordingFollower();

  // Returns the processes and problems that are new since the last call, and tells the sources
  // given earlier of their new segments. Call it before each round of reading.
  OpenedRecordings Poll();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace laggard
