#include "base/input_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <map>
#include <mutex>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/scratch_file.h"

namespace laggard {
namespace {

constexpr size_t kChunkBytes = 64 << 10;
constexpr std::string_view kGzipMagic = "\x1f\x8b";

[[noreturn]] void ThrowSystemError(const std::string& path, std::string_view action) {
  const int error = errno;
  throw InputError(path, fmt::format("{}: {}", action, std::generic_category().message(error)));
}

class OpenFile {
 public:
  OpenFile(const std::string& stored_path, std::string name)
      : name_(std::move(name)), descriptor_(open(stored_path.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (descriptor_ < 0) ThrowSystemError(name_, "cannot be opened");
  }
  ~OpenFile() { close(descriptor_); }
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;

  size_t ReadAt(uint64_t offset, char* buffer, size_t size) const {
    return Checked(TEMP_FAILURE_RETRY(pread(descriptor_, buffer, size, offset)));
  }
  size_t ReadNext(char* buffer, size_t size) const {
    return Checked(TEMP_FAILURE_RETRY(read(descriptor_, buffer, size)));
  }

 private:
  size_t Checked(ssize_t count) const {
    if (count < 0) ThrowSystemError(name_, "cannot be read");
    return count;
  }

  std::string name_;
  int descriptor_;
};

std::unique_ptr<ScratchFile> CopyPipe(const std::string& path) try {
  auto copy = std::make_unique<ScratchFile>();
  const OpenFile pipe(path, path);
  std::string chunk(kChunkBytes, '\0');
  while (const size_t count = pipe.ReadNext(chunk.data(), chunk.size())) {
    copy->Append(std::as_bytes(std::span(chunk.data(), count)));
  }
  return copy;
} catch (const std::system_error& error) {
  throw InputError(path, error.what());
}

std::string StoredPath(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) ThrowSystemError(path, "cannot be opened");
  if (S_ISREG(status.st_mode)) return path;
  if (S_ISDIR(status.st_mode)) throw InputError(path, "is a folder, not a file");
  if (!S_ISFIFO(status.st_mode)) throw InputError(path, "is a device or a socket, not a file");

  static std::mutex mutex;
  static std::map<std::string, std::unique_ptr<ScratchFile>> copies;
  const std::scoped_lock lock(mutex);
  std::unique_ptr<ScratchFile>& copy = copies[path];
  if (!copy) copy = CopyPipe(path);
  return copy->path();
}

}  // namespace

// Decompresses the members of a gzip file one after another.
class InputFile::Inflater {
 public:
  ~Inflater() { EndMember(); }

  // Why no more can be read; empty if the data is sound so far.
  const std::string& damage() const { return damage_; }

  size_t Read(const OpenFile& file, char* buffer, size_t size) {
    std::array<char, kChunkBytes> input;
    size = std::min<size_t>(size, 1 << 30);
    size_t produced = 0;
    while (produced < size && damage_.empty()) {
      const size_t wanted = std::clamp<size_t>(size - produced, 1024, input.size());
      const std::string_view data(input.data(), file.ReadAt(offset_, input.data(), wanted));
      if (!in_member_ && !BeginMember(data)) break;
      stream_.next_in = reinterpret_cast<Bytef*>(input.data());
      stream_.avail_in = data.size();
      stream_.next_out = reinterpret_cast<Bytef*>(buffer + produced);
      stream_.avail_out = size - produced;
      const int result = inflate(&stream_, Z_NO_FLUSH);
      offset_ += data.size() - stream_.avail_in;
      produced = size - stream_.avail_out;
      if (result == Z_STREAM_END) {
        EndMember();
      } else if (result == Z_BUF_ERROR) {
        damage_ = "the gzip data is cut short";
      } else if (result != Z_OK) {
        damage_ = fmt::format("the gzip data is damaged ({})",
                              stream_.msg != nullptr ? stream_.msg : zError(result));
      }
    }
    return produced;
  }

 private:
  bool BeginMember(std::string_view data) {
    if (data.find_first_not_of('\0') == std::string_view::npos) return false;  // end, or padding
    constexpr int kGzipWindow = 16 + MAX_WBITS;
    stream_ = {};
    in_member_ = inflateInit2(&stream_, kGzipWindow) == Z_OK;
    if (!in_member_) damage_ = "there is no memory to decompress it";
    return in_member_;
  }

  void EndMember() {
    if (std::exchange(in_member_, false)) inflateEnd(&stream_);
  }

  z_stream stream_{};
  bool in_member_ = false;
  uint64_t offset_ = 0;
  std::string damage_;
};

InputFile::InputFile(std::string path) : path_(std::move(path)), stored_path_(StoredPath(path_)) {
  std::array<char, kGzipMagic.size()> magic{};
  const size_t count = OpenFile(stored_path_, path_).ReadAt(0, magic.data(), magic.size());
  gzipped_ = std::string_view(magic.data(), count) == kGzipMagic;
}

InputFile::~InputFile() = default;
InputFile::InputFile(InputFile&&) noexcept = default;
InputFile& InputFile::operator=(InputFile&&) noexcept = default;

size_t InputFile::Read(char* buffer, size_t size) {
  const OpenFile file(stored_path_, path_);
  size_t count = 0;
  if (gzipped_) {
    if (!inflater_) inflater_ = std::make_unique<Inflater>();
    count = inflater_->Read(file, buffer, size);
    if (count == 0 && !inflater_->damage().empty()) throw InputError(path_, inflater_->damage());
  } else {
    count = file.ReadAt(position_, buffer, size);
  }
  position_ += count;
  return count;
}

size_t InputFile::Append(std::string& text, size_t size) {
  const size_t before = text.size();
  text.resize(before + size);
  try {
    text.resize(before + Read(&text[before], size));
  } catch (const InputError&) {
    text.resize(before);
    throw;
  }
  return text.size() - before;
}

std::string InputFile::ReadRest(size_t most_bytes) {
  std::string text;
  struct stat status{};
  if (stat(stored_path_.c_str(), &status) == 0) {
    text.reserve(std::min<size_t>(status.st_size + 2 * kChunkBytes, most_bytes));
  }
  while (text.size() < most_bytes &&
         Append(text, std::min(kChunkBytes, most_bytes - text.size())) > 0) {
  }
  return text;
}

void InputFile::Seek(uint64_t position) {
  if (!gzipped_) {
    position_ = position;
    return;
  }
  if (position < position_) {
    inflater_.reset();
    position_ = 0;
  }
  std::string skipped(std::min<uint64_t>(position - position_, 4 * kChunkBytes), '\0');
  while (position_ < position &&
         Read(skipped.data(), std::min<uint64_t>(position - position_, skipped.size())) > 0) {
  }
}

}  // namespace laggard
