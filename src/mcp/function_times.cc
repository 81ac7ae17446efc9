#include "mcp/function_times.h"

#include "base/time.h"

namespace laggard::mcp {
namespace {

bool IsWithinKernel(const Frame& frame) {
  return frame.kind == FrameKind::kInstruction || frame.kind == FrameKind::kStallReason;
}

bool IsRecursive(const FlameGraph& graph, uint32_t node) {
  for (uint32_t above = graph.nodes[node].parent; above != 0; above = graph.nodes[above].parent) {
    if (graph.nodes[above].frame == graph.nodes[node].frame) return true;
  }
  return false;
}

}  // namespace

std::vector<FunctionTime> TimesByFunction(const FlameGraph& graph) {
  std::vector<FunctionTime> by_node(graph.nodes.size());
  std::vector<FunctionTime> by_frame(graph.frames.size());
  for (size_t i = graph.nodes.size(); i-- > 1;) {
    const FlameGraph::Node& node = graph.nodes[i];
    const bool folded = IsWithinKernel(graph.frames[node.frame]);
    const bool recursive = IsRecursive(graph, i);
    FunctionTime& function = by_frame[node.frame];
    for (const auto& [side, ns] :
         {std::pair(&FunctionTime::own, node.ns), std::pair(&FunctionTime::peers, node.peers_ns)}) {
      FunctionTime::Seconds& here = by_node[i].*side;
      FunctionTime::Seconds& parent = by_node[node.parent].*side;
      here.self += ToSeconds(ns);
      here.total += ToSeconds(ns);
      parent.total += here.total;
      (folded ? parent : function.*side).self += here.self;
      if (!recursive) (function.*side).total += here.total;
    }
    function.off_cpu_s += ToSeconds(node.off_cpu_ns);
    if (!folded && (function.node == 0 || by_node[i].own.total >= by_node[function.node].own.total))
      function.node = i;
  }
  std::erase_if(by_frame, [](const FunctionTime& function) { return function.node == 0; });
  return by_frame;
}

std::vector<Frame> StackOf(const FlameGraph& graph, uint32_t node) {
  std::vector<Frame> stack;
  for (; node != 0; node = graph.nodes[node].parent) {
    stack.push_back(graph.frames[graph.nodes[node].frame]);
    stack.back().line = graph.nodes[node].line;
  }
  return stack;
}

}  // namespace laggard::mcp
