#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "support/files.h"

namespace laggard::test {

// The built `laggard serve`, on loopback, until the object goes. `flags` may name a --dir and a
// --listen; otherwise it gets a fresh folder and a free port.
class Served {
 public:
  explicit Served(std::vector<std::string> flags = {});
  ~Served();
  Served(const Served&) = delete;
  Served& operator=(const Served&) = delete;

  const std::string& url() const { return url_; }
  std::filesystem::path folder() const { return home_.path() / "server"; }
  std::string log() const { return ReadFile(home_.path() / "log"); }

  // Sends the signal, and returns the exit code.
  int Stop(int signal);
  // On the same folder and port.
  void Start();

 private:
  TempDir home_;
  std::vector<std::string> flags_;
  std::string url_;
  pid_t pid_ = 0;
};

}  // namespace laggard::test
