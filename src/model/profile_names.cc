#include "model/profile_names.h"

namespace laggard {
namespace {

std::string ShortName(const Frame& frame) {
  std::string_view name = frame.name;
  if (frame.kind == FrameKind::kKernel || frame.kind == FrameKind::kNative) {
    if (name.starts_with("void ")) name.remove_prefix(5);
    constexpr std::string_view kAnonymous = "(anonymous namespace)";
    size_t end = name.find_first_of("<(");
    while (end != std::string_view::npos && name.substr(end).starts_with(kAnonymous))
      end = name.find_first_of("<(", end + 1);
    if (end > 0) name = name.substr(0, end);
  }
  for (const std::string_view prefix : {"<built-in function ", "<built-in method "}) {
    if (!name.starts_with(prefix)) continue;
    name.remove_prefix(prefix.size());
    name = name.substr(0, name.find_first_of(" >"));
  }
  return std::string(name);
}

}  // namespace

std::string FramePlace(const Frame& frame) {
  const std::string file = frame.file.substr(frame.file.rfind('/') + 1);
  if (frame.name == "[" + file + "]") return "";
  return file.empty() || frame.line <= 0 ? file : file + ":" + std::to_string(frame.line);
}

std::string DescribeFrame(const Frame& frame) {
  const std::string place = FramePlace(frame);
  return ShortName(frame) + (place.empty() ? "" : " (" + place + ")");
}

}  // namespace laggard
