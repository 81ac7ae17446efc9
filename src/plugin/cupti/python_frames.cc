#include "plugin/cupti/python_frames.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <string_view>

#include "base/hash.h"

namespace laggard::cuda {

// Offsets on x86-64, from each version's headers. -1 stands for a field that it does not have.
struct PythonFrames::Layout {
  std::string_view version;
  int thread_frame;   // in PyThreadState
  int c_frame_frame;  // where that leads to a _PyCFrame first
  int frame_previous;
  int frame_code;
  int frame_instruction;  // an address where `code_instructions` is known, and else an index
  int frame_owner;
  int bytes_per_index;
  int code_file;  // the function's name follows it
  int code_instructions;
  int ascii_header_bytes;
  int compact_header_bytes;
};

namespace {

using Layout = PythonFrames::Layout;

constexpr std::array kLayouts = {
    Layout{"3.9.", 24, -1, 24, 32, 104, -1, 1, 104, -1, 48, 72},
    Layout{"3.10.", 24, -1, 24, 32, 96, -1, 2, 104, -1, 48, 72},
    Layout{"3.11.", 56, 8, 48, 32, 56, 69, -1, 112, 184, 48, 72},
    Layout{"3.12.", 56, 0, 8, 0, 56, 70, -1, 112, 192, 40, 56},
    Layout{"3.13.", 72, -1, 8, 0, 56, 70, -1, 112, 200, 40, 56},
    Layout{"3.14.", 72, -1, 8, 0, 56, 74, -1, 112, 208, 40, 56},
};

constexpr int kObjectType = 8;
constexpr int kTextLength = 16;
constexpr int kTextState = 32;
// Frames with this owner or a later one only mark where C called into Python.
constexpr char kFirstShimOwner = 3;
constexpr int64_t kLongestText = 512;

template <typename Value = const char*>
Value Field(const char* object, int offset) {
  Value value;
  std::memcpy(static_cast<void*>(&value), object + offset, sizeof value);
  return value;
}

template <typename Pointer>
bool Find(const char* name, Pointer& pointer) {
  pointer = reinterpret_cast<Pointer>(dlsym(RTLD_DEFAULT, name));
  return pointer != nullptr;
}

// A pre-release's structures may differ, and 3.11.0 takes a frame apart while it is still linked.
const Layout* LayoutOf(std::string_view version) {
  const bool is_release = version.find_first_not_of("0123456789.+") == std::string_view::npos;
  const auto layout = std::ranges::find_if(
      kLayouts, [&](const Layout& l) { return version.starts_with(l.version); });
  return is_release && version != "3.11.0" && layout != kLayouts.end() ? layout : nullptr;
}

void AppendUtf8(uint32_t character, std::string& text) {
  if (character < 0x80) return text.push_back(static_cast<char>(character));
  if (character >= 0xd800 && character < 0xe000) return text.push_back('?');
  const int following = character < 0x800 ? 1 : character < 0x10000 ? 2 : 3;
  text.push_back(static_cast<char>(0xff80 >> following | character >> 6 * following));
  for (int i = following - 1; i >= 0; --i) {
    text.push_back(static_cast<char>(0x80 | (character >> 6 * i & 0x3f)));
  }
}

}  // namespace

PythonFrames::PythonFrames() {
  const char* (*get_version)() = nullptr;
  if (!Find("Py_GetVersion", get_version)) return;
  const std::string_view banner = get_version();
  const std::string version(banner.substr(0, banner.find(' ')));
  const bool free_threaded = dlsym(RTLD_DEFAULT, "_Py_DecRefShared") != nullptr;
  if (!free_threaded && Find("Py_IsInitialized", is_initialized_) &&
      Find("PyGILState_GetThisThreadState", this_thread_state_) &&
      Find("PyCode_Addr2Line", line_at_) && Find("PyCode_Type", code_type_) &&
      Find("PyUnicode_Type", text_type_)) {
    layout_ = LayoutOf(version);
  }
  if (layout_ == nullptr) {
    problem_ = std::string("CUDA profiles have no Python frames, because those of ") +
               (free_threaded ? "free-threaded " : "") + "Python " + version + " cannot be read.";
    return;
  }
  for (LoadedObject& object : LoadedObjects()) {
    if (object.Holds(std::bit_cast<uintptr_t>(line_at_))) interpreter_ = std::move(object);
  }
}

std::span<PythonFrame> PythonFrames::Read(std::span<PythonFrame> frames) const {
  if (layout_ == nullptr || is_initialized_() == 0) return {};
  const Layout& layout = *layout_;
  const char* thread = this_thread_state_();
  const char* frame = thread != nullptr ? Field(thread, layout.thread_frame) : nullptr;
  if (frame != nullptr && layout.c_frame_frame >= 0) frame = Field(frame, layout.c_frame_frame);
  size_t count = 0;
  for (; frame != nullptr && count < frames.size(); frame = Field(frame, layout.frame_previous)) {
    if (layout.frame_owner >= 0 && frame[layout.frame_owner] >= kFirstShimOwner) continue;
    const char* code = Field(frame, layout.frame_code);
    code -= std::bit_cast<uintptr_t>(code) % 4;  // from 3.14, the low bits are a tag
    if (code == nullptr || Field(code, kObjectType) != code_type_) break;
    const int64_t byte_offset =
        layout.code_instructions >= 0
            ? Field(frame, layout.frame_instruction) - (code + layout.code_instructions)
            : Field<int32_t>(frame, layout.frame_instruction) * layout.bytes_per_index;
    const uint64_t names = HashCombine(Field<uint64_t>(code, layout.code_file),
                                       Field<uint64_t>(code, layout.code_file + sizeof code));
    frames[count++] = {code, HashCombine(names, std::bit_cast<uint64_t>(code)),
                       static_cast<int32_t>(byte_offset)};
  }
  return frames.first(count);
}

std::string PythonFrames::FunctionOf(const PythonFrame& frame) const {
  return Text(Field(frame.code, layout_->code_file + sizeof frame.code));
}

std::string PythonFrames::FileOf(const PythonFrame& frame) const {
  return Text(Field(frame.code, layout_->code_file));
}

// The fault handler also calls this without the GIL.
int32_t PythonFrames::LineOf(const PythonFrame& frame) const {
  return std::max(line_at_(frame.code, frame.byte_offset), 0);
}

std::string PythonFrames::Text(const char* string) const {
  if (string == nullptr || Field(string, kObjectType) != text_type_) return "?";
  const auto state = Field<uint8_t>(string, kTextState);
  const int bytes_each = state >> 2 & 7;
  const bool compact = (state >> 5 & 1) != 0;
  const bool ascii = (state >> 6 & 1) != 0;
  if (!compact || bytes_each > 4) return "?";
  const char* data = string + (ascii ? layout_->ascii_header_bytes : layout_->compact_header_bytes);
  std::string text;
  for (int64_t i = 0; i < std::min(Field<int64_t>(string, kTextLength), kLongestText); ++i) {
    uint32_t character = 0;
    std::memcpy(&character, data + i * bytes_each, bytes_each);
    AppendUtf8(character, text);
  }
  return text;
}

}  // namespace laggard::cuda
