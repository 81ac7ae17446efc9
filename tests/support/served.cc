#include "support/served.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <stdexcept>
#include <utility>

#include "support/eventually.h"

namespace laggard::test {

Served::Served(std::vector<std::string> flags) : flags_(std::move(flags)) { Start(); }

Served::~Served() { Stop(SIGKILL); }

void Served::Start() {
  std::vector<std::string> words = {BuiltPath("bin/laggard"), "serve"};
  words.insert(words.end(), flags_.begin(), flags_.end());
  if (std::ranges::count(flags_, "--dir") == 0) words.insert(words.end(), {"--dir", folder()});
  if (std::ranges::count(flags_, "--listen") == 0) {
    words.insert(words.end(),
                 {"--listen", "127.0.0.1" + (url_.empty() ? ":0" : url_.substr(url_.rfind(':')))});
  }
  std::vector<char*> argv;
  argv.reserve(words.size() + 1);
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);

  const auto log_path = home_.Write("log", "");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log_path.c_str(), O_WRONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  const int error = posix_spawn(&pid_, argv[0], &actions, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::runtime_error("cannot run " + words[0]);

  constexpr std::string_view kAnnouncement = "serving on ";
  size_t at = std::string::npos;
  Eventually([&] {
    at = log().find(kAnnouncement);
    if (pid_ > 0 && waitpid(pid_, nullptr, WNOHANG) == pid_) pid_ = 0;
    return at != std::string::npos || pid_ == 0;
  });
  if (at == std::string::npos) {
    Stop(SIGKILL);
    throw std::runtime_error("the server did not start: " + log());
  }
  const std::string rest = log().substr(at + kAnnouncement.size());
  url_ = rest.substr(0, rest.find('\n'));
}

int Served::Stop(int signal) {
  if (pid_ <= 0) return -1;
  int status = 0;
  kill(pid_, signal);
  waitpid(std::exchange(pid_, 0), &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

}  // namespace laggard::test
