#pragma once

#include <string>
#include <string_view>

#include "model/flame_graph.h"

namespace laggard {

// One line for each stack: its frames joined by semicolons, and whole microseconds. A differential
// graph has two numbers, the peers' first, as flamegraph.pl takes them. The numbers are rounded so
// that those of a kernel, of all kernels and of the whole graph add up to within a microsecond.
std::string FoldedStacks(const FlameGraph& graph);

// A gzipped profile.proto.
std::string PprofProfile(const FlameGraph& graph);

// A page that needs nothing else.
std::string FlamePage(const FlameGraph& graph);

// "CPU time of rank 2", "GPU time of rank 2 against its peers".
std::string FlameTitle(const FlameGraph& graph);

// A frame's name as valid and printable UTF-8, with a mark before that of a copy.
std::string FlameName(const Frame& frame);

// The word for a kind of frame in a page's data: "python", "kernel".
std::string_view FlameClass(FrameKind kind);

}  // namespace laggard
