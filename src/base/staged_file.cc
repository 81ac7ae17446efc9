#include "base/staged_file.h"

#include <fcntl.h>

#include <cstdlib>
#include <system_error>

namespace laggard {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void Fail(const fs::path& destination, int error) {
  throw std::system_error(error, std::generic_category(), destination.string() + ": cannot write");
}

// Follows links, so that the file is replaced and not the link to it.
fs::path Resolve(const fs::path& destination) {
  std::error_code error;
  const fs::file_status status = fs::status(destination, error);
  if (fs::exists(status) && !fs::is_regular_file(status)) {
    throw std::runtime_error(destination.string() + ": cannot write: it is not a regular file");
  }
  fs::path resolved = fs::weakly_canonical(fs::absolute(destination), error);
  if (error) Fail(destination, error.value());
  if (fs::exists(status) && access(resolved.c_str(), W_OK) != 0) Fail(destination, errno);
  return resolved;
}

}  // namespace

StagedFile::StagedFile(const fs::path& destination)
    : destination_(Resolve(destination)), folder_(destination_.parent_path() / ".laggard-XXXXXX") {
  if (mkdtemp(folder_.data()) == nullptr) Fail(destination, errno);
  if (!folder_descriptor_.emplace(open(folder_.c_str(), O_DIRECTORY | O_CLOEXEC)).valid()) {
    const int error = errno;
    rmdir(folder_.c_str());
    Fail(destination, error);
  }
}

StagedFile::~StagedFile() {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

void StagedFile::Commit() const {
  const FileDescriptor file(open(path().c_str(), O_WRONLY | O_CLOEXEC));
  if (!file.valid() || fsync(file.number()) != 0) Fail(destination_, errno);
  std::error_code absent;
  const fs::file_status replaced = fs::status(destination_, absent);
  if (!absent) fs::permissions(path(), replaced.permissions(), absent);
  if (rename(path().c_str(), destination_.c_str()) != 0) Fail(destination_, errno);
}

}  // namespace laggard
