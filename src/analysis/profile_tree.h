#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <map>
#include <set>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "model/profile.h"

namespace laggard {

// The stacks of any number of ranks, each stored once, so that a node means the same on all of
// them. Threads lose their numbers, which differ between ranks. When it is full, a new stack keeps
// only its first and last frames, with one named "[other stacks]" between them.
class StackTree {
 public:
  // Whether calls from different lines of a function are different nodes.
  enum class Lines : uint8_t { kApart, kMerged };

  struct Node {
    uint32_t parent = 0;  // always an earlier node
    uint32_t frame = 0;
    int32_t line = 0;         // of merged lines, the one with most of the time, if any has
    double line_lead_ns = 0;  // for the vote on that
  };

  static constexpr uint32_t kRoot = 0;  // has no frame
  static constexpr uint32_t kOverflowFrame = 0;
  static constexpr uint32_t kMainThreadFrame = 1;

  StackTree(Lines lines, size_t most_nodes);

  // The node of each of the profile's stacks.
  std::vector<uint32_t> Add(const Profile& profile);

  const std::vector<Node>& nodes() const { return nodes_; }
  const std::vector<Frame>& frames() const { return frames_; }  // only instructions have lines
  Frame FrameAt(uint32_t node) const;                           // with its line
  std::vector<uint32_t> PathTo(uint32_t node) const;            // from the top, without the root

 private:
  using Step = std::pair<uint32_t, int32_t>;  // frame and line
  using Edge = std::tuple<uint32_t, uint32_t, int32_t>;
  struct EdgeHash {
    size_t operator()(const Edge& edge) const;
  };

  uint32_t Intern(Frame frame);
  // Returns kRoot if that would take more than `most_nodes`.
  uint32_t Descend(const std::vector<Step>& steps, double ns, size_t most_nodes);

  Lines lines_;
  size_t most_nodes_;
  std::vector<Node> nodes_;
  std::vector<Frame> frames_;
  std::map<std::tuple<FrameKind, std::string, std::string, int32_t>, uint32_t> frame_ids_;
  std::unordered_map<Edge, uint32_t, EdgeHash> children_;
};

// One rank's time in the nodes of a StackTree, from one kind of profile.
struct StackTimes {
  struct Own {
    double ns = 0;
    double off_cpu_ns = 0;  // a part of `ns`
    double count = 0;
  };

  std::map<uint32_t, Own> by_node;
  double covered_ns = 0;                                   // the time that the profiles watched
  int64_t start_ns = std::numeric_limits<int64_t>::max();  // of those with stacks
  int64_t end_ns = std::numeric_limits<int64_t>::min();

  bool empty() const { return by_node.empty() || covered_ns <= 0; }
};

struct Period {
  int64_t from_ns = std::numeric_limits<int64_t>::min() / 4;
  int64_t to_ns = std::numeric_limits<int64_t>::max() / 2;
  // A burst is left out of verdicts, so it may begin this long after the finding that caused it.
  int64_t burst_grace_ns = 0;

  Period Shifted(int64_t ns) const { return {from_ns + ns, to_ns + ns, burst_grace_ns}; }
  // The part of `profile` that lies within, from 0 to 1.
  double ShareOf(const Profile& profile) const;
};

// All that one rank's profiles hold of a period.
class RankProfile {
 public:
  // Adds what `source` has of `period`, which is on the source's clock, and all of its notes.
  void Read(ProfileSource& source, const Period& period, StackTree& tree,
            std::set<std::string>& notes);

  const StackTimes& operator[](ProfileKind kind) const {
    return kinds_.at(static_cast<size_t>(kind));
  }

 private:
  std::array<StackTimes, 4> kinds_;
};

// Keeps no more than a report can show.
void KeepNotes(const Profile& profile, std::set<std::string>& notes);

}  // namespace laggard
