#include "config/spool.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <cctype>
#include <system_error>

#include "base/hash.h"
#include "config/small_file.h"

namespace laggard {
namespace {

constexpr size_t kMostLabelBytes = 4096;
constexpr uint64_t kLeastFreeBytes = uint64_t{2} << 30;

// A key may be any text.
std::string FolderNameOf(const std::string& key) {
  constexpr size_t kLongestName = 100;
  std::string name = key.substr(0, kLongestName);
  std::ranges::replace_if(
      name,
      [](unsigned char c) { return std::isalnum(c) == 0 && c != '.' && c != '@' && c != '-'; },
      '_');
  if (name == key && !name.empty() && name.front() != '.') return name;
  uint64_t hash = 0;
  for (const unsigned char c : key) hash = HashCombine(hash, c);
  return "job_" + name + "_" + std::to_string(hash);
}

}  // namespace

bool MakeOwnFolder(const std::string& path) {
  struct stat status{};
  if ((mkdir(path.c_str(), S_IRWXU) != 0 && errno != EEXIST) || lstat(path.c_str(), &status) != 0) {
    return false;
  }
  errno = S_ISDIR(status.st_mode) ? EPERM : ENOTDIR;
  return S_ISDIR(status.st_mode) && status.st_uid == geteuid();
}

UserSpool::UserSpool(const std::string& spool) : folder_(spool + "/" + std::to_string(geteuid())) {}

std::string UserSpool::Admit(const JobIdentity& job) const {
  const std::string name = "/" + FolderNameOf(JobKey(job));
  // Slurm may need the same disk, and no agent keeps the spool small while it is stopped.
  const std::string spool = folder_.substr(0, folder_.rfind('/'));
  if (struct statvfs disk{};
      statvfs(spool.c_str(), &disk) == 0 &&
      disk.f_bavail * disk.f_frsize <
          std::min<uint64_t>(kLeastFreeBytes, disk.f_blocks * disk.f_frsize / 10))
    throw std::system_error(ENOSPC, std::generic_category(), spool);
  // An idle agent removes the folders, though not once they hold a fresh file.
  for (int attempt = 0; attempt < 3; ++attempt) {
    if (!MakeOwnFolder(folder_) || !MakeOwnFolder(labels())) continue;
    // The ranks of a job all write the same bytes. A full disk loses only the labels.
    const FileDescriptor file(open((labels() + name).c_str(),
                                   O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC,
                                   S_IRUSR | S_IWUSR));
    if (!file.valid()) continue;
    const std::string content = JoinTexts({job.name, job.partition, job.array_id});
    // Past its limit on the size of files, the job would get a signal.
    if (rlimit most{}; getrlimit(RLIMIT_FSIZE, &most) == 0 && most.rlim_cur >= content.size()) {
      file.WriteAll(content);
    }
    return jobs() + name;
  }
  throw std::system_error(errno, std::generic_category(), folder_);
}

JobIdentity UserSpool::LabelsOf(const std::string& name) const {
  const std::vector<std::string> texts = ReadTrustedTexts(labels() + "/" + name, kMostLabelBytes);
  if (texts.size() < 3) return {};
  return {.array_id = texts[2], .name = texts[0], .partition = texts[1]};
}

}  // namespace laggard
