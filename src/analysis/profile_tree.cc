#include "analysis/profile_tree.h"

#include <algorithm>
#include <utility>

#include "base/hash.h"
#include "base/time.h"

namespace laggard {
namespace {

constexpr size_t kMostNotes = 16;
// A hang's stacks are of one moment. Each counts this long, so that they can be drawn.
constexpr double kMomentNs = kSecondNs;

// "pt_autograd_3" becomes "pt_autograd_N".
std::string WithoutNumbers(std::string_view name) {
  std::string text;
  bool in_number = false;
  for (const char c : name) {
    const bool is_digit = c >= '0' && c <= '9';
    if (!is_digit || !in_number) text += is_digit ? 'N' : c;
    in_number = is_digit;
  }
  return text;
}

// The time that was watched in one stretch, which may come as several profiles.
class Coverage {
 public:
  // Returns what `profile` adds.
  double Add(const Profile& profile) {
    const std::tuple stretch(profile.kind, profile.start_ns, profile.end_ns);
    if (std::exchange(stretch_, stretch) != stretch) covered_ns_ = main_thread_ns_ = 0;
    const double before_ns = covered_ns_;
    const double length_ns = static_cast<uint64_t>(std::max(profile.end_ns, profile.start_ns)) -
                             static_cast<uint64_t>(profile.start_ns);
    if (profile.kind == ProfileKind::kCuda) {
      if (!profile.stacks.empty() || profile.notes.empty()) covered_ns_ = length_ns;
    } else if (profile.kind == ProfileKind::kHang) {
      if (!profile.stacks.empty()) covered_ns_ = kMomentNs;
    } else if (!profile.stacks.empty()) {
      // The main thread is always somewhere, so its time leaves out the samples that failed.
      for (const StackTime& stack : profile.stacks) {
        if (stack.main_thread) main_thread_ns_ += std::max<int64_t>(stack.ns, 0);
      }
      covered_ns_ = main_thread_ns_ > 0 ? main_thread_ns_ : length_ns;
    }
    return covered_ns_ - before_ns;
  }

 private:
  std::tuple<ProfileKind, int64_t, int64_t> stretch_;
  double covered_ns_ = 0;
  double main_thread_ns_ = 0;
};

}  // namespace

size_t StackTree::EdgeHash::operator()(const Edge& edge) const {
  const auto& [parent, frame, line] = edge;
  return HashCombine(HashCombine(parent, frame), line);
}

StackTree::StackTree(Lines lines, size_t most_nodes)
    : lines_(lines),
      most_nodes_(most_nodes),
      nodes_(1),
      frames_{{FrameKind::kOperator, "[other stacks]"}, {FrameKind::kThread, "main thread"}} {}

uint32_t StackTree::Intern(Frame frame) {
  if (frame.kind == FrameKind::kThread) frame.name = WithoutNumbers(frame.name);
  if (frame.kind != FrameKind::kInstruction) frame.line = 0;
  auto key = std::tuple(frame.kind, frame.name, frame.file, frame.line);
  if (const auto known = frame_ids_.find(key); known != frame_ids_.end()) return known->second;
  if (frames_.size() >= 2 * most_nodes_) return kOverflowFrame;
  frames_.push_back(std::move(frame));
  return frame_ids_[std::move(key)] = frames_.size() - 1;
}

uint32_t StackTree::Descend(const std::vector<Step>& steps, double ns, size_t most_nodes) {
  uint32_t at = kRoot;
  for (size_t i = 0; i < steps.size(); ++i) {
    const auto [frame, line] = steps[i];
    const Edge edge{at, frame, lines_ == Lines::kApart ? line : 0};
    auto child = children_.find(edge);
    if (child == children_.end()) {
      if (nodes_.size() + steps.size() - i > most_nodes) return kRoot;
      child = children_.emplace(edge, nodes_.size()).first;
      nodes_.push_back({at, frame, line});
    }
    at = child->second;
    Node& node = nodes_[at];
    node.line_lead_ns += node.line == line ? ns : -ns;
    if (node.line_lead_ns < 0) node = {node.parent, frame, line, -node.line_lead_ns};
  }
  return at;
}

std::vector<uint32_t> StackTree::Add(const Profile& profile) {
  std::vector<uint32_t> ids;
  ids.reserve(profile.frames.size());
  for (const Frame& frame : profile.frames) ids.push_back(Intern(frame));
  std::vector<uint32_t> ends;
  std::vector<Step> steps;
  for (const StackTime& stack : profile.stacks) {
    steps.clear();
    for (const uint32_t i : stack.frames) {
      if (i < ids.size()) steps.emplace_back(ids[i], profile.frames[i].line);
    }
    const bool has_thread = !steps.empty() && frames_[steps[0].first].kind == FrameKind::kThread;
    if (stack.main_thread) {
      if (!has_thread) steps.emplace(steps.begin());
      steps[0] = {kMainThreadFrame, 0};
    }
    if (steps.empty()) steps.emplace_back(kOverflowFrame, 0);
    const double ns = std::max<int64_t>(stack.ns, 0);
    uint32_t end = Descend(steps, ns, most_nodes_);
    if (end == kRoot)
      end = Descend({steps[0], {kOverflowFrame, 0}, steps.back()}, ns, 2 * most_nodes_);
    if (end == kRoot) end = Descend({{kOverflowFrame, 0}}, ns, SIZE_MAX);
    ends.push_back(end);
  }
  return ends;
}

Frame StackTree::FrameAt(uint32_t node) const {
  Frame frame = frames_[nodes_[node].frame];
  frame.line = nodes_[node].line;
  return frame;
}

std::vector<uint32_t> StackTree::PathTo(uint32_t node) const {
  std::vector<uint32_t> path;
  for (; node != kRoot; node = nodes_[node].parent) path.push_back(node);
  std::ranges::reverse(path);
  return path;
}

double Period::ShareOf(const Profile& profile) const {
  const int64_t last_ns = to_ns + (profile.disturbing ? burst_grace_ns : 0);
  if (profile.start_ns > last_ns || std::max(profile.start_ns, profile.end_ns) < from_ns) return 0;
  if (profile.kind == ProfileKind::kHang || profile.end_ns <= profile.start_ns) return 1;
  const int64_t within_ns = std::min(profile.end_ns, last_ns) - std::max(profile.start_ns, from_ns);
  // Unsigned, since a damaged profile may claim any length.
  return static_cast<double>(within_ns) /
         static_cast<double>(static_cast<uint64_t>(profile.end_ns) - profile.start_ns);
}

void RankProfile::Read(ProfileSource& source, const Period& period, StackTree& tree,
                       std::set<std::string>& notes) {
  Coverage coverage;
  source.Rewind();
  for (Profile profile; source.Next(profile);) {
    KeepNotes(profile, notes);
    const double share = period.ShareOf(profile);
    if (share <= 0 || static_cast<size_t>(profile.kind) >= kinds_.size()) continue;
    StackTimes& times = kinds_[static_cast<size_t>(profile.kind)];
    times.covered_ns += share * coverage.Add(profile);
    if (profile.stacks.empty()) continue;
    times.start_ns = std::min(times.start_ns, std::max(profile.start_ns, period.from_ns));
    times.end_ns = std::max(times.end_ns, std::min(profile.end_ns, period.to_ns));
    const std::vector<uint32_t> nodes = tree.Add(profile);
    for (size_t i = 0; i < nodes.size(); ++i) {
      const StackTime& stack = profile.stacks[i];
      const double ns =
          profile.kind == ProfileKind::kHang ? kMomentNs : share * std::max<int64_t>(stack.ns, 0);
      StackTimes::Own& own = times.by_node[nodes[i]];
      own.ns += ns;
      own.off_cpu_ns += stack.off_cpu ? ns : 0;
      own.count += share * stack.count;
    }
  }
  source.Rewind();
}

void KeepNotes(const Profile& profile, std::set<std::string>& notes) {
  for (const std::string& note : profile.notes) {
    if (notes.size() < kMostNotes) notes.insert(note);
  }
}

}  // namespace laggard
