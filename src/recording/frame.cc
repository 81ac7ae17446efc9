#include "recording/frame.h"

#include <zlib.h>
#include <zstd.h>

#include <bit>
#include <cstring>
#include <memory>
#include <new>

namespace laggard::recording {
namespace {

static_assert(std::endian::native == std::endian::little, "numbers are stored little-endian");

constexpr int kCompressionLevel = 1;

template <typename Number>
void PutFixed(std::string& out, Number number) {
  out.append(reinterpret_cast<const char*>(&number), sizeof number);
}

template <typename Number>
Number FixedAt(std::string_view bytes, size_t offset) {
  Number number{};
  std::memcpy(&number, &bytes[offset], sizeof number);
  return number;
}

uint32_t Checksum(std::string_view bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

// Returns nothing where compression does not help.
std::string Compress(std::string_view content) {
  thread_local const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> context(ZSTD_createCCtx(),
                                                                                  ZSTD_freeCCtx);
  if (!context) return {};
  std::string packed(content.size(), '\0');
  const size_t size = ZSTD_compressCCtx(context.get(), packed.data(), packed.size(), content.data(),
                                        content.size(), kCompressionLevel);
  packed.resize(ZSTD_isError(size) != 0 ? 0 : size);
  return packed;
}

}  // namespace

std::string FileHeader(uint32_t version) {
  std::string out(kFileMagic);
  PutFixed(out, version);
  PutFixed(out, Checksum(out));
  return out;
}

std::optional<uint32_t> ParseFileHeader(std::string_view bytes) {
  if (bytes.size() < kFileHeaderBytes) return std::nullopt;
  const auto version = FixedAt<uint32_t>(bytes, kFileMagic.size());
  return bytes.starts_with(FileHeader(version)) ? std::optional(version) : std::nullopt;
}

bool AppendFrame(std::string& out, BlockType type, std::string_view content) {
  if (content.size() > kMostContentBytes) return false;
  const std::string packed = Compress(content);
  const std::string_view stored = packed.empty() ? content : packed;
  const size_t start = out.size();
  out.append(kFrameMarker);
  PutFixed(out, type);
  PutFixed<uint16_t>(out, packed.empty() ? 0 : 1);
  PutFixed<uint32_t>(out, stored.size());
  PutFixed<uint32_t>(out, content.size());
  PutFixed(out, Checksum(stored));
  PutFixed(out, Checksum(std::string_view(out).substr(start)));
  out.append(stored);
  return true;
}

std::optional<FrameHeader> ParseFrameHeader(std::string_view bytes) {
  if (bytes.size() < kFrameHeaderBytes || !bytes.starts_with(kFrameMarker) ||
      FixedAt<uint32_t>(bytes, 20) != Checksum(bytes.substr(0, 20))) {
    return std::nullopt;
  }
  const auto compression = FixedAt<uint16_t>(bytes, 6);
  const FrameHeader header{.type = FixedAt<BlockType>(bytes, 4),
                           .compressed = compression == 1,
                           .stored_bytes = FixedAt<uint32_t>(bytes, 8),
                           .content_bytes = FixedAt<uint32_t>(bytes, 12),
                           .stored_checksum = FixedAt<uint32_t>(bytes, 16)};
  if (compression > 1 || header.content_bytes > kMostContentBytes ||
      header.stored_bytes > header.content_bytes) {
    return std::nullopt;
  }
  return header;
}

bool UnpackFrame(const FrameHeader& header, std::string_view stored, std::string& content) {
  if (Checksum(stored) != header.stored_checksum) return false;
  if (!header.compressed) {
    content = stored;
    return true;
  }
  thread_local const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context(ZSTD_createDCtx(),
                                                                                  ZSTD_freeDCtx);
  if (!context) throw std::bad_alloc();
  content.resize(header.content_bytes);
  return ZSTD_decompressDCtx(context.get(), content.data(), content.size(), stored.data(),
                             stored.size()) == content.size();
}

}  // namespace laggard::recording
