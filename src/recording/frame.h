#pragma once

// The outer layer of a segment: its header, and the checksummed frame round each block.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace laggard::recording {

inline constexpr std::string_view kFileSuffix = ".laggard";
inline constexpr std::string_view kFileMagic = "\x89LAGGARD";
inline constexpr uint32_t kFormatVersion = 1;
inline constexpr size_t kFileHeaderBytes = 16;

inline constexpr std::string_view kFrameMarker = "\xf5LGB";
inline constexpr size_t kFrameHeaderBytes = 24;
inline constexpr size_t kMostContentBytes = 1 << 20;

enum class BlockType : uint16_t {
  kNone = 0,  // never stored
  kIdentity = 1,
  kCommunicators = 2,
  kHistory = 3,
  kTotals = 4,  // a History that restates what earlier segments said
  kEnd = 5,     // the writer had nothing more to say
  kNodeIdentity = 6,
  kDevices = 7,
  kSample = 8,
  kProfileIdentity = 9,
  kProfile = 10,
};

struct FrameHeader {
  BlockType type = {};
  bool compressed = false;
  uint32_t stored_bytes = 0;
  uint32_t content_bytes = 0;
  uint32_t stored_checksum = 0;
};

std::string FileHeader(uint32_t version = kFormatVersion);

// The version in a file's header, or nothing if the header is short or damaged.
std::optional<uint32_t> ParseFileHeader(std::string_view bytes);

// Appends one block. Returns false if its content is too long.
bool AppendFrame(std::string& out, BlockType type, std::string_view content);

// The header that `bytes` begins with, or nothing if it is short or damaged.
std::optional<FrameHeader> ParseFrameHeader(std::string_view bytes);

// Checks and decompresses what follows a header. Returns false if it is damaged.
bool UnpackFrame(const FrameHeader& header, std::string_view stored, std::string& content);

}  // namespace laggard::recording
