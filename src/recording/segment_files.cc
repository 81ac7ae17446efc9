#include "recording/segment_files.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "recording/frame.h"

namespace laggard::recording {
namespace {

// Removing the oldest segment costs this share of the history.
constexpr uint64_t kSegmentsPerLimit = 8;

std::error_code LastError() { return {errno, std::generic_category()}; }

// Returns the reason why the first missing folder could not be made, if any.
std::error_code MakeFolders(const std::string& folder) {
  for (size_t end = 0; end != std::string::npos;) {
    end = folder.find('/', end + 1);
    const std::string part = folder.substr(0, end);
    if (access(part.c_str(), F_OK) != 0 && mkdir(part.c_str(), 0777) != 0 && errno != EEXIST) {
      return LastError();
    }
  }
  return {};
}

std::error_code WriteAt(int descriptor, std::string_view bytes, uint64_t offset) {
  while (!bytes.empty()) {
    const ssize_t count =
        pwrite(descriptor, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return count < 0 ? LastError() : std::make_error_code(std::errc::io_error);
    bytes.remove_prefix(count);
    offset += count;
  }
  // On NFS, closing any descriptor shows the data to other hosts and reports a full disk.
  const int copy = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  return copy >= 0 && close(copy) != 0 ? LastError() : std::error_code();
}

uint64_t FileSizeLimit() {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
}

}  // namespace

SegmentFiles::SegmentFiles(std::string folder, std::string stem, uint64_t max_bytes)
    : folder_(folder.empty() ? "." : std::move(folder)),
      stem_(std::move(stem)),
      max_bytes_(max_bytes) {}

SegmentFiles::~SegmentFiles() { Close(); }

// The program that hosts the plugin may close any descriptor and reuse its number.
bool SegmentFiles::OwnsDescriptor(bool& linked) const {
  struct stat status = {};
  if (descriptor_ < 0 || fstat(descriptor_, &status) != 0) return false;
  linked = status.st_nlink > 0;
  return file_id_ == std::pair(status.st_dev, status.st_ino);
}

void SegmentFiles::Close() {
  if (bool linked = false; OwnsDescriptor(linked)) close(descriptor_);
  descriptor_ = -1;
}

bool SegmentFiles::CanAppend(size_t bytes) {
  if (bool linked = false; !OwnsDescriptor(linked) || !linked) return false;
  const uint64_t size = segments_.back().bytes + bytes;
  return bytes == 0 || size <= std::min(max_bytes_ / kSegmentsPerLimit, FileSizeLimit());
}

void SegmentFiles::MakeRoom(size_t bytes) {
  while (segments_.size() > 1 && total_bytes_ + bytes > max_bytes_) {
    unlink(segments_.front().path.c_str());
    total_bytes_ -= segments_.front().bytes;
    segments_.pop_front();
  }
}

std::error_code SegmentFiles::Append(std::string_view bytes) {
  MakeRoom(bytes.size());
  Segment& segment = segments_.back();
  if (const std::error_code error = WriteAt(descriptor_, bytes, segment.bytes)) {
    if (ftruncate(descriptor_, static_cast<off_t>(segment.bytes)) != 0) Close();
    return error;
  }
  segment.bytes += bytes.size();
  total_bytes_ += bytes.size();
  return {};
}

std::error_code SegmentFiles::StartSegment(std::string_view bytes) {
  Close();
  if (const std::error_code error = MakeFolders(folder_)) return error;
  std::string path = folder_ + "/" + stem_ + "." + std::to_string(next_number_);
  path.append(kFileSuffix);
  const int descriptor = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor < 0) {
    const std::error_code error = LastError();
    if (error == std::errc::file_exists) ++next_number_;
    return error;
  }
  struct stat status = {};
  const std::error_code error =
      fstat(descriptor, &status) != 0 ? LastError() : WriteAt(descriptor, bytes, 0);
  if (error) {
    close(descriptor);
    unlink(path.c_str());
    return error;
  }
  descriptor_ = descriptor;
  file_id_ = {status.st_dev, status.st_ino};
  path_ = path;
  ++next_number_;
  segments_.push_back({std::move(path), bytes.size()});
  total_bytes_ += bytes.size();
  // Only now, so that a disk that takes nothing new does not cost the old segments.
  MakeRoom(0);
  return {};
}

}  // namespace laggard::recording
