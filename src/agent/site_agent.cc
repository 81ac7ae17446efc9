#include "agent/site_agent.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <chrono>
#include <csignal>
#include <filesystem>
#include <map>
#include <system_error>
#include <utility>

#include "agent/ending_signals.h"
#include "agent/users.h"
#include "base/error.h"
#include "base/file_descriptor.h"
#include "sensors/kernel_file.h"

namespace laggard {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr int kSpoolLookMs = 250;
constexpr auto kLeastTimeBetweenStarts = 5s;
constexpr auto kLongestEnding = 20s;
constexpr mode_t kSpoolMode = 01777;
constexpr mode_t kSiteFolderMode = 0755;

// Makes a folder of root's, or checks it. An empty one is given the mode.
int OpenRootsFolder(const std::string& path, mode_t mode) {
  mkdir(path.c_str(), S_IRWXU);
  const FileDescriptor folder(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  struct stat status{};
  if (!folder.valid() || fstat(folder.number(), &status) != 0) {
    throw InputError(path, std::generic_category().message(errno));
  }
  std::error_code ignored;
  if (status.st_uid != 0 ||
      ((status.st_mode & ALLPERMS) != mode && (!std::filesystem::is_empty(folder.path(), ignored) ||
                                               fchmod(folder.number(), mode) != 0))) {
    throw InputError(path, std::string("it must be a folder of root's with mode ") +
                               (mode == kSpoolMode ? "1777" : "755"));
  }
  return fcntl(folder.number(), F_DUPFD_CLOEXEC, 0);
}

// Nothing unless the folder of that number is a real one, and that user's.
std::optional<gid_t> GroupOfUsersFolder(const std::string& spool, int64_t user) {
  struct stat status{};
  if (lstat((spool + "/" + std::to_string(user)).c_str(), &status) != 0 ||
      !S_ISDIR(status.st_mode) || status.st_uid != user) {
    return std::nullopt;
  }
  return status.st_gid;
}

class UserAgents {
 public:
  explicit UserAgents(const SiteSettings& settings) : settings_(settings) {}

  void StartMissing();
  void EndAll();

 private:
  struct Started {
    pid_t pid = 0;  // 0 once it has ended
    Clock::time_point time;
  };

  pid_t Start(int64_t user) const;
  // Returns whether any is left.
  bool Reap();

  const SiteSettings& settings_;
  std::map<int64_t, Started> started_;  // by user
  bool has_told_of_stranger_ = false;
};

pid_t UserAgents::Start(int64_t user) const {
  std::vector<std::string> words = settings_.arguments;
  words.push_back(std::to_string(user));
  std::vector<char*> arguments(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
  pid_t pid = 0;
  const int error = posix_spawn(&pid, arguments[0], nullptr, nullptr, arguments.data(), environ);
  if (error == 0) return pid;
  settings_.say("cannot start " + words[0] + ": " + std::generic_category().message(error));
  return 0;
}

bool UserAgents::Reap() {
  bool is_any_left = false;
  for (auto& [user, agent] : started_) {
    if (agent.pid != 0 && waitpid(agent.pid, nullptr, WNOHANG) != 0) agent.pid = 0;
    is_any_left |= agent.pid != 0;
  }
  return is_any_left;
}

void UserAgents::StartMissing() {
  Reap();
  std::erase_if(started_, [](const auto& entry) {
    return entry.second.pid == 0 && Clock::now() - entry.second.time > kLeastTimeBetweenStarts;
  });
  for (const int64_t user : sensors::ListNumbers(settings_.spool)) {
    if (started_.contains(user)) continue;
    if (GroupOfUsersFolder(settings_.spool, user)) {
      started_[user] = {Start(user), Clock::now()};
    } else if (!std::exchange(has_told_of_stranger_, true)) {
      settings_.say(settings_.spool + "/" + std::to_string(user) +
                    " is not a folder of that user's, who is not recorded until it is removed");
    }
  }
}

void UserAgents::EndAll() {
  const auto send = [&](int signal) {
    for (const auto& [user, agent] : started_) {
      if (agent.pid != 0) kill(agent.pid, signal);
    }
  };
  send(SIGTERM);
  for (const auto deadline = Clock::now() + kLongestEnding; Reap() && Clock::now() < deadline;) {
    std::this_thread::sleep_for(20ms);
  }
  send(SIGKILL);
}

}  // namespace

void RunSiteAgent(const SiteSettings& settings) {
  const FileDescriptor signals(OpenEndingSignals(/*is_in_job=*/false));
  const FileDescriptor site(OpenRootsFolder(settings.site_folder, kSiteFolderMode));
  // Anyone could lock the folder itself.
  const FileDescriptor lock(
      openat(site.number(), "lock", O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (!lock.valid() || flock(lock.number(), LOCK_EX | LOCK_NB) != 0) {
    throw InputError(settings.site_folder, errno == EWOULDBLOCK
                                               ? "an agent serves this node already"
                                               : std::generic_category().message(errno));
  }
  const FileDescriptor spool(OpenRootsFolder(settings.spool, kSpoolMode));
  const RuleKeeper rules(settings.rules, settings.site_folder, settings.spool, settings.say);
  settings.say("the agent serves all users, who spool in " + settings.spool);
  UserAgents agents(settings);
  for (pollfd ending{signals.number(), POLLIN}; ending.revents == 0;
       poll(&ending, 1, kSpoolLookMs)) {
    agents.StartMissing();
  }
  agents.EndAll();
}

void BecomeSpoolUser(const std::string& spool, uid_t user) {
  const std::optional<gid_t> group = GroupOfUsersFolder(spool, user);
  if (!group) throw InputError(spool, "user " + std::to_string(user) + " has no folder in it");
  BecomeUser(user, *group);
}

}  // namespace laggard
