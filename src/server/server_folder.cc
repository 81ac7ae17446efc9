#include "server/server_folder.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "base/error.h"
#include "base/hash.h"

namespace laggard {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kMostReservedBytes = uint64_t{2} << 30;
constexpr uint64_t kReservedShareInverse = 20;

int MakeAndOpen(const fs::path& path) {
  std::error_code error;
  if (fs::create_directories(path, error)) chmod(path.c_str(), S_IRWXU);
  if (!error) fs::create_directory(path / "jobs", error);
  if (error) throw InputError(path, error.message());
  return open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

}  // namespace

ServerFolder::ServerFolder(const fs::path& path) : path_(path), lock_(MakeAndOpen(path)) {
  if (flock(lock_.number(), LOCK_EX | LOCK_NB) != 0) {
    throw InputError(path, errno == EWOULDBLOCK
                               ? "another server uses it; give this one a --dir of its own"
                               : std::generic_category().message(errno));
  }
  if (std::ifstream(path / "name") >> server_name_) return;
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  server_name_ = fmt::format("{}-{:04x}", host.data(), HashText(fs::absolute(path).native()) >> 48);
  std::ofstream(path / "name") << server_name_ << '\n';
}

bool ServerFolder::HasRoom() const {
  std::error_code error;
  const fs::space_info space = fs::space(path_, error);
  return error ||
         space.available > std::min(kMostReservedBytes, space.capacity / kReservedShareInverse);
}

}  // namespace laggard
