#include "base/tar_file.h"

#include <fmt/format.h>
#include <zlib.h>

#include <cerrno>
#include <ctime>
#include <memory>
#include <stdexcept>
#include <system_error>

namespace laggard {
namespace {

constexpr size_t kBlockBytes = 512;
constexpr size_t kNameBytes = 100;
constexpr uint64_t kSizeLimit = uint64_t{1} << 33;  // eleven octal digits

std::string Header(const TarMember& member) {
  if (member.name.size() >= kNameBytes || member.content.size() >= kSizeLimit) {
    throw std::runtime_error(member.name + " does not fit in a tar archive");
  }
  std::string header(kBlockBytes, '\0');
  const auto put = [&](size_t offset, std::string_view text) {
    header.replace(offset, text.size(), text);
  };
  put(0, member.name);
  put(100, "0000644");
  put(108, "0000000");  // owner
  put(116, "0000000");  // group
  put(124, fmt::format("{:011o}", member.content.size()));
  put(136, fmt::format("{:011o}", std::time(nullptr)));
  put(148, "        ");  // the checksum, while it is summed
  put(156, "0");         // a plain file
  put(257, "ustar");
  put(263, "00");
  unsigned checksum = 0;
  for (const unsigned char byte : header) checksum += byte;
  put(148, fmt::format("{:06o}{}", checksum, '\0'));
  return header;
}

[[noreturn]] void Fail() {
  throw std::runtime_error(std::generic_category().message(errno != 0 ? errno : EIO));
}

}  // namespace

void WriteTarGz(const std::string& path, std::span<const TarMember> members) {
  errno = 0;
  std::unique_ptr<gzFile_s, decltype(&gzclose)> file(gzopen(path.c_str(), "wbe"), gzclose);
  if (!file) Fail();
  const auto write = [&](const std::string& data) {
    if (gzfwrite(data.data(), 1, data.size(), file.get()) != data.size()) Fail();
  };
  for (const TarMember& member : members) {
    write(Header(member));
    write(member.content);
    write(std::string((kBlockBytes - member.content.size() % kBlockBytes) % kBlockBytes, '\0'));
  }
  write(std::string(2 * kBlockBytes, '\0'));
  if (gzclose(file.release()) != Z_OK) Fail();
}

}  // namespace laggard
