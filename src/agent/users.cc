#include "agent/users.h"

#include <grp.h>
#include <pwd.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <optional>
#include <system_error>
#include <vector>

namespace laggard {
namespace {

struct UserAccount {
  std::string name;
  gid_t group = 0;
};

std::optional<UserAccount> FindAccount(uid_t user) {
  std::vector<char> buffer(size_t{64} << 10);
  passwd entry{};
  passwd* found = nullptr;
  getpwuid_r(user, &entry, buffer.data(), buffer.size(), &found);
  if (found == nullptr) return std::nullopt;
  return UserAccount{entry.pw_name, entry.pw_gid};
}

}  // namespace

std::string UserName(uid_t user) {
  const std::optional<UserAccount> account = FindAccount(user);
  return account ? account->name : std::to_string(user);
}

std::string OwnerName(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 ? UserName(status.st_uid) : "";
}

void BecomeUser(uid_t user, gid_t group) {
  const pid_t parent = getppid();
  const std::optional<UserAccount> account = FindAccount(user);
  if (account) group = account->group;
  if ((account ? initgroups(account->name.c_str(), group) : setgroups(0, nullptr)) != 0 ||
      setresgid(group, group, group) != 0 || setresuid(user, user, user) != 0 ||
      prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) != 0 || prctl(PR_SET_PDEATHSIG, SIGTERM, 0, 0, 0) != 0 ||
      chdir("/") != 0) {
    throw std::system_error(errno, std::generic_category(), "becoming user " + UserName(user));
  }
  if (getppid() != parent) raise(SIGTERM);
}

}  // namespace laggard
