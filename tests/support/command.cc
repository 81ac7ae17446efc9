#include "support/command.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <stdexcept>

#include "support/files.h"

namespace laggard::test {

CommandResult RunCommand(const std::vector<std::string>& arguments,
                         const std::vector<std::string>& environment, const std::string& input) {
  const TempDir streams;
  const auto in = streams.Write("in", input);
  const auto out = streams.Write("out", "");
  const auto err = streams.Write("err", "");

  std::vector<std::string> words = {"env"};
  words.insert(words.end(), environment.begin(), environment.end());
  words.insert(words.end(), arguments.begin(), arguments.end());
  std::vector<char*> argv;
  argv.reserve(words.size() + 1);
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, in.c_str(), O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, out.c_str(), O_WRONLY | O_APPEND, 0);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, err.c_str(), O_WRONLY | O_APPEND, 0);
  pid_t pid = 0;
  const int error = posix_spawnp(&pid, "env", &actions, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  int status = 0;
  if (error != 0 || waitpid(pid, &status, 0) != pid) {
    throw std::runtime_error("cannot run " + arguments.front());
  }
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), ReadFile(out),
          ReadFile(err)};
}

CommandResult RunLaggard(std::vector<std::string> arguments,
                         const std::vector<std::string>& environment, const std::string& input) {
  arguments.insert(arguments.begin(), BuiltPath("bin/laggard"));
  return RunCommand(arguments, environment, input);
}

}  // namespace laggard::test
