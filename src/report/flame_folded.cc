#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "base/text.h"
#include "base/time.h"
#include "model/profile_names.h"
#include "model/rank_names.h"
#include "report/flame_writers.h"
#include "report/labels.h"

namespace laggard {
namespace {

std::string FoldedName(Frame frame, int32_t line) {
  frame.line = line;
  if (const std::string place = FramePlace(frame); !place.empty()) frame.name += " (" + place + ")";
  std::string name = FlameName(frame);
  std::ranges::replace(name, ';', ',');
  // Readers of the format take a number at the end of a stack for a column.
  const size_t last = name.find_last_not_of("0123456789.");
  if (last != std::string::npos && name[last] == ' ') name[last] = '_';
  return name;
}

// Rounds a series so that any run of it keeps its sum.
class Rounder {
 public:
  int64_t Microseconds(int64_t ns) {
    const int64_t us = (ns + owed_ns_ + kMicrosecondNs / 2) / kMicrosecondNs;
    owed_ns_ += ns - us * kMicrosecondNs;
    return us;
  }

 private:
  int64_t owed_ns_ = 0;
};

}  // namespace

std::string FlameName(const Frame& frame) {
  const std::string name = frame.name.empty() ? "[unnamed]" : Printable(ValidUtf8(frame.name));
  return frame.kind == FrameKind::kCopy ? "[copy] " + name : name;
}

std::string FlameTitle(const FlameGraph& graph) {
  return Printable(ValidUtf8(fmt::format("{} of {}{}",
                                         graph.kind == ProfileKind::kCuda   ? "GPU time"
                                         : graph.kind == ProfileKind::kHang ? "Stacks in the hang"
                                                                            : "CPU time",
                                         DescribeRanks({graph.rank}),
                                         graph.differential() ? " against its peers" : "")));
}

std::string FoldedStacks(const FlameGraph& graph) {
  std::vector<std::string> names(graph.nodes.size());
  std::vector<uint32_t> work(graph.nodes.size());  // the kernel or copy, or else the last frame
  std::vector<uint32_t> order;
  const auto frame_of = [&](uint32_t node) -> const Frame& {
    return graph.frames[graph.nodes[node].frame];
  };
  for (uint32_t i = 1; i < graph.nodes.size(); ++i) {
    const FlameGraph::Node& node = graph.nodes[i];
    names[i] = FoldedName(frame_of(i), node.line);
    const FrameKind kind = frame_of(i).kind;
    const bool below_kernel = kind == FrameKind::kInstruction || kind == FrameKind::kStallReason;
    work[i] = below_kernel && node.parent != 0 ? work[node.parent] : i;
    if (node.ns > 0 || node.peers_ns > 0) order.push_back(i);
  }
  std::ranges::stable_sort(order, {}, [&](uint32_t node) {
    return std::tie(frame_of(work[node]).kind, frame_of(work[node]).name);
  });

  std::map<std::string, std::pair<int64_t, int64_t>> lines;
  Rounder own;
  Rounder peers;
  for (const uint32_t end : order) {
    std::vector<std::string_view> path;
    for (uint32_t node = end; node != 0; node = graph.nodes[node].parent)
      path.push_back(names[node]);
    auto& [peers_us, own_us] = lines[fmt::format("{}", fmt::join(path.rbegin(), path.rend(), ";"))];
    peers_us += peers.Microseconds(graph.nodes[end].peers_ns);
    own_us += own.Microseconds(graph.nodes[end].ns);
  }
  std::string text;
  for (const auto& [stack, us] : lines) {
    if (us.first == 0 && us.second == 0) continue;
    text += graph.differential() ? fmt::format("{} {} {}\n", stack, us.first, us.second)
                                 : fmt::format("{} {}\n", stack, us.second);
  }
  return text;
}

}  // namespace laggard
