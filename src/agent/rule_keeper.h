#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "config/control_file.h"
#include "http/client.h"

namespace laggard {

struct RuleSource {
  std::string file;                  // if empty, the first of `servers` that answers
  std::vector<std::string> servers;  // URLs
  http::ClientSettings client;
};

// Keeps the control file in `folder` up to date, on a thread of its own. While the source is away
// or holds bad rules, the last good ones stay, also those that an earlier agent left.
class RuleKeeper {
 public:
  using Say = std::function<void(const std::string& text)>;

  // Throws InputError if the file of rules cannot be used, or the control file cannot be written.
  RuleKeeper(RuleSource source, std::string folder, const std::string& spool, Say say);
  ~RuleKeeper();

 private:
  RulesVersion ReadFromFile() const;
  RulesVersion AskServers();
  void Publish();
  void Refresh();
  void Keep(const std::stop_token& stop);

  const RuleSource source_;
  const std::string folder_;
  const Say say_;
  std::vector<std::unique_ptr<http::Client>> clients_;
  Control control_;
  std::jthread thread_;
};

}  // namespace laggard
