#include "server/journal.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <zlib.h>

#include <cstring>
#include <system_error>
#include <utility>
#include <vector>

#include "base/parse_number.h"

namespace laggard {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "journal.";
constexpr uint64_t kFileBytes = 32 << 20;
constexpr size_t kRecoveryReadBytes = 4 << 20;

struct RecordHeader {
  uint32_t bytes = 0;
  uint32_t checksum = 0;
};

[[noreturn]] void Fail(const fs::path& path, int error = errno) {
  throw std::system_error(error, std::generic_category(), path.string());
}

// It does not start from 0, so that the zeros which a crash can leave are no record.
uint32_t Checksum(std::string_view bytes) {
  return crc32_z(1, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

std::string ReadAt(const fs::path& path, uint64_t offset, size_t size) {
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string bytes(size, '\0');
  for (size_t done = 0; done < size;) {
    const ssize_t count = pread(file.number(), &bytes[done], size - done, offset + done);
    if (count <= 0) Fail(path, count == 0 ? EIO : errno);
    done += count;
  }
  return bytes;
}

}  // namespace

void SyncPath(const fs::path& path) {
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid() || fsync(file.number()) != 0) Fail(path);
}

Journal::Journal(fs::path folder, uint64_t from, const Reader& take)
    : folder_(std::move(folder)), end_(from) {
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(kPrefix)) continue;
    if (const auto start = ParseNumber<uint64_t>(std::string_view(name).substr(kPrefix.size())))
      files_[*start].bytes = entry.file_size();
  }
  for (uint64_t next = 0; (next = Read(end_, UINT64_MAX, kRecoveryReadBytes, take)) > end_;)
    end_ = next;
  CutAt(end_);
  // A killed process leaves what it had not synced in the kernel's cache, where it can be read.
  for (const auto& [start, file] : files_) SyncPath(PathOf(start));
  SyncPath(folder_);
}

fs::path Journal::PathOf(uint64_t start) const {
  return folder_ / fmt::format("{}{:020}", kPrefix, start);
}

uint64_t Journal::end() const {
  const std::scoped_lock lock(mutex_);
  return end_;
}

void Journal::Append(std::string_view record) {
  const RecordHeader header{static_cast<uint32_t>(record.size()), Checksum(record)};
  std::string bytes(reinterpret_cast<const char*>(&header), sizeof header);
  bytes += record;

  const std::scoped_lock lock(mutex_);
  const bool goes_on = !files_.empty() && files_.rbegin()->second.bytes < kFileBytes &&
                       files_.rbegin()->first + files_.rbegin()->second.bytes == end_;
  const uint64_t start = goes_on ? files_.rbegin()->first : end_;
  if (!goes_on || !files_[start].descriptor) {
    auto descriptor = std::make_shared<FileDescriptor>(
        open(PathOf(start).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
    if (!descriptor->valid()) Fail(PathOf(start));
    files_[start].descriptor = std::move(descriptor);
    has_new_file_ |= !goes_on;
  }
  File& file = files_[start];
  const int descriptor = file.descriptor->number();
  const ssize_t written = pwrite(descriptor, bytes.data(), bytes.size(), file.bytes);
  if (written != static_cast<ssize_t>(bytes.size())) {
    const int error = written < 0 ? errno : ENOSPC;
    // If this fails too, the next record overwrites the part.
    std::ignore = ftruncate(descriptor, file.bytes);
    Fail(PathOf(start), error);
  }
  file.bytes += bytes.size();
  end_ += bytes.size();
}

void Journal::Sync() {
  std::vector<std::pair<uint64_t, std::shared_ptr<FileDescriptor>>> written;
  bool has_new_file = false;
  {
    const std::scoped_lock lock(mutex_);
    for (auto& [start, file] : files_) {
      if (file.descriptor) written.emplace_back(start, std::move(file.descriptor));
    }
    has_new_file = std::exchange(has_new_file_, false);
  }
  for (const auto& [start, descriptor] : written) {
    if (fdatasync(descriptor->number()) != 0) Fail(PathOf(start));
  }
  if (has_new_file) SyncPath(folder_);
}

void Journal::CutAt(uint64_t offset) {
  const std::scoped_lock lock(mutex_);
  end_ = offset;
  std::error_code ignored;
  for (auto file = files_.lower_bound(offset); file != files_.end(); file = files_.erase(file))
    fs::remove(PathOf(file->first), ignored);
  if (files_.empty()) return;
  auto& [start, last] = *files_.rbegin();
  if (start + last.bytes <= offset) return;
  last.bytes = offset - start;
  fs::resize_file(PathOf(start), last.bytes, ignored);
}

uint64_t Journal::Read(uint64_t from, uint64_t to, size_t most_bytes, const Reader& take) const {
  uint64_t start = 0;
  {
    const std::scoped_lock lock(mutex_);
    const auto after = files_.upper_bound(from);
    if (after == files_.begin()) return from;
    start = std::prev(after)->first;
    to = std::min(to, start + std::prev(after)->second.bytes);
  }
  RecordHeader header;
  if (to < from + sizeof header) return from;
  const fs::path path = PathOf(start);
  std::string bytes = ReadAt(path, from - start, std::min(to - from, most_bytes + sizeof header));
  std::memcpy(&header, bytes.data(), sizeof header);
  const uint64_t first_bytes = sizeof header + header.bytes;
  if (first_bytes > bytes.size() && first_bytes <= to - from)
    bytes = ReadAt(path, from - start, first_bytes);

  for (std::string_view rest = bytes; rest.size() >= sizeof header;) {
    std::memcpy(&header, rest.data(), sizeof header);
    const std::string_view record = rest.substr(sizeof header, header.bytes);
    if (record.size() < header.bytes || Checksum(record) != header.checksum) break;
    take(record);
    from += sizeof header + record.size();
    rest.remove_prefix(sizeof header + record.size());
  }
  return from;
}

void Journal::DropBefore(uint64_t offset) {
  std::vector<uint64_t> dropped;
  {
    const std::scoped_lock lock(mutex_);
    while (!files_.empty() && files_.begin()->first + files_.begin()->second.bytes <= offset)
      dropped.push_back(files_.extract(files_.begin()).key());
  }
  std::error_code ignored;
  for (const uint64_t start : dropped) fs::remove(PathOf(start), ignored);
}

}  // namespace laggard
