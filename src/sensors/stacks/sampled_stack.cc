#include "sensors/stacks/sampled_stack.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <tuple>

#include "base/parse_number.h"
#include "base/time.h"

namespace laggard::stacks {
namespace {

constexpr size_t kNowhere = std::string_view::npos;
constexpr std::string_view kMainThreadName = "MainThread";
constexpr size_t kLongestNameBytes = 512;

bool Consume(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

// A function's name may hold " (" and so may a path, but a path is likelier to.
std::optional<Frame> ParseFrame(std::string_view text, bool native) {
  size_t open = std::min(text.find(" (/"), text.find(" (<"));
  if (open == kNowhere) open = text.rfind(" (");
  if (open == kNowhere || !text.ends_with(')')) return std::nullopt;
  std::string_view file = text.substr(open + 2, text.size() - open - 3);
  Frame frame{FrameKind::kPython, std::string(text.substr(0, std::min(open, kLongestNameBytes)))};
  if (const size_t colon = file.rfind(':'); colon != kNowhere) {
    if (const auto line = ParseNumber<int32_t>(file.substr(colon + 1))) {
      frame.line = *line;
      file = file.substr(0, colon);
    }
  }
  frame.file = file;
  if (!native) return frame;
  frame.kind = FrameKind::kNative;
  // An address differs from rank to rank.
  if (frame.name.starts_with("0x")) {
    frame.name = "[" + std::string(file.substr(file.rfind('/') + 1)) + "]";
  }
  return frame;
}

void MergeNameless(std::vector<Frame>& frames) {
  const auto both_nameless = [](const Frame& a, const Frame& b) {
    return a.name.starts_with('[') && a == b;
  };
  frames.erase(std::ranges::unique(frames, both_nameless).begin(), frames.end());
}

// py-spy escapes nothing, so a piece that is no frame belongs to a name with a semicolon.
std::optional<SampledStack> ParseLine(std::string_view line, bool native) {
  SampledStack stack;
  for (bool more = Consume(line, "at "); more; more = Consume(line, ",")) {
    const std::string_view time = line.substr(0, line.find_first_of(", "));
    stack.times_ns.push_back(ParseNumber<int64_t>(time).value_or(0));
    line.remove_prefix(time.size());
  }
  Consume(line, " ");
  stack.off_cpu = Consume(line, "idle ");
  const size_t space = line.rfind(' ');
  stack.count = ParseNumber<uint32_t>(line.substr(space + 1)).value_or(0);
  line = line.substr(0, space);
  if (stack.count == 0 || !Consume(line, "thread (")) return std::nullopt;
  const int base = Consume(line, "0x") ? 16 : 10;
  const char* const end = line.data() + line.size();
  const auto [stop, error] = std::from_chars(end - line.size(), end, stack.thread_id, base);
  line = std::string_view(stop, end);
  if (error != std::errc() || !Consume(line, ")")) return std::nullopt;
  Consume(line, ": ");
  stack.thread_name = line.substr(0, std::min(line.find(';'), kLongestNameBytes));
  for (size_t begin = line.find(';'), next = begin; next != kNowhere;) {
    next = line.find(';', next + 1);
    if (auto frame = ParseFrame(line.substr(begin + 1, next - begin - 1), native)) {
      stack.frames.push_back(std::move(*frame));
      begin = next;
    }
  }
  MergeNameless(stack.frames);
  return stack;
}

// Before Python 3.11 py-spy has no kernel ids, and it has no names until `threading` is imported.
void MarkMainThread(std::vector<SampledStack>& stacks, int64_t main_id) {
  auto main = std::ranges::find(stacks, main_id, &SampledStack::thread_id);
  if (main == stacks.end())
    main = std::ranges::find(stacks, kMainThreadName, &SampledStack::thread_name);
  if (main == stacks.end()) {
    main = std::ranges::find_if(stacks, [](const SampledStack& stack) {
      return !stack.frames.empty() && (stack.frames.front().name == "<module>" ||
                                       stack.frames.front().name == "_run_module_as_main");
    });
  }
  if (main == stacks.end()) return;
  const int64_t id = main->thread_id;
  for (SampledStack& stack : stacks) stack.main_thread = stack.thread_id == id;
}

template <typename Value>
Value ValueOr(const nlohmann::json& object, const char* key, const Value& otherwise) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? otherwise : found->get<Value>();
}

}  // namespace

std::vector<SampledStack> ParseFolded(std::string_view text, int64_t main_id, bool native) {
  std::vector<SampledStack> stacks;
  for (size_t end = 0; (end = text.find('\n')) != kNowhere; text.remove_prefix(end + 1)) {
    if (auto stack = ParseLine(text.substr(0, end), native)) stacks.push_back(std::move(*stack));
  }
  MarkMainThread(stacks, main_id);
  return stacks;
}

std::vector<SampledStack> ParseDump(std::string_view json, int64_t main_id) {
  std::vector<SampledStack> stacks;
  try {
    for (const nlohmann::json& thread : nlohmann::json::parse(json)) {
      SampledStack stack{ValueOr(thread, "os_thread_id", thread.at("thread_id").get<int64_t>()),
                         ValueOr<std::string>(thread, "thread_name", "")};
      stack.off_cpu = !ValueOr(thread, "active", true);
      for (const nlohmann::json& frame : thread.at("frames")) {
        stack.frames.push_back({FrameKind::kPython, frame.at("name").get<std::string>(),
                                frame.at("filename").get<std::string>(),
                                ValueOr(frame, "line", 0)});
      }
      std::ranges::reverse(stack.frames);
      stacks.push_back(std::move(stack));
    }
  } catch (const nlohmann::json::exception&) {
    stacks.clear();
  }
  MarkMainThread(stacks, main_id);
  return stacks;
}

std::vector<SampledStack> ParseChanges(std::string_view json, int64_t main_id) {
  std::vector<SampledStack> changes;
  std::map<uint64_t, size_t> latest;  // by Python's id of the thread
  try {
    for (const nlohmann::json& event : nlohmann::json::parse(json)) {
      const std::vector<int64_t> now = {event.at("ts").get<uint32_t>() * kMicrosecondNs};
      const auto name = event.at("name").get<std::string>();
      const auto file = event.at("args").at("filename").get<std::string>();
      const auto thread = event.at("tid").get<uint64_t>();
      const bool begins = event.at("ph") == "B";
      if (std::optional<SampledStack> root =
              file.empty() ? ParseLine(name + " 1", false) : std::nullopt) {
        root->times_ns = now;
        latest[thread] = changes.size();
        changes.push_back(std::move(*root));
        continue;
      }
      const auto known = latest.find(thread);
      if (known == latest.end()) continue;
      if (changes[known->second].times_ns != now) {
        changes.push_back(changes[known->second]);
        changes.back().times_ns = now;
        known->second = changes.size() - 1;
      }
      std::vector<Frame>& frames = changes[known->second].frames;
      if (begins) {
        frames.push_back({FrameKind::kPython, name.substr(0, kLongestNameBytes), file,
                          ValueOr(event.at("args"), "line", 0)});
      } else if (!frames.empty()) {
        frames.pop_back();
      }
    }
  } catch (const nlohmann::json::exception&) {
    changes.clear();
  }
  MarkMainThread(changes, main_id);
  return changes;
}

void Fill(std::span<const SampledStack> stacks, Profile& profile) {
  // A thread that lives throughout is in every sample.
  std::map<int64_t, uint64_t> by_thread;
  uint64_t samples = 1;
  for (const SampledStack& stack : stacks)
    samples = std::max(samples, by_thread[stack.thread_id] += stack.count);
  const int64_t sample_ns = std::max<int64_t>(1, (profile.end_ns - profile.start_ns) / samples);

  std::map<std::tuple<FrameKind, std::string, std::string, int32_t>, uint32_t> indexes;
  const auto index_of = [&](const Frame& frame) {
    const auto [entry, is_new] = indexes.try_emplace(
        {frame.kind, frame.name, frame.file, frame.line}, profile.frames.size());
    if (is_new) profile.frames.push_back(frame);
    return entry->second;
  };
  std::map<std::tuple<bool, bool, std::vector<uint32_t>>, uint64_t> counts;
  for (const SampledStack& stack : stacks) {
    const std::string thread(stack.main_thread           ? kMainThreadName
                             : stack.thread_name.empty() ? std::string_view("thread")
                                                         : stack.thread_name);
    std::vector<uint32_t> frames = {index_of({FrameKind::kThread, thread})};
    for (const Frame& frame : stack.frames) frames.push_back(index_of(frame));
    counts[{!stack.main_thread, stack.off_cpu, std::move(frames)}] += stack.count;
  }
  for (const auto& [key, count] : counts) {
    const auto& [is_other, off_cpu, frames] = key;
    profile.stacks.push_back(
        {frames, static_cast<int64_t>(count) * sample_ns, count, off_cpu, !is_other});
  }
}

}  // namespace laggard::stacks
