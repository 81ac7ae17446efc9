#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>

#include "server/fleet.h"

namespace laggard::api {

// The rules that agents fetch: a file's, or else the store's. Thread-safe.
class RulesText {
 public:
  struct Version {
    std::string text;
    std::optional<int64_t> changed_s;  // Unix time, by which all nodes switch to it together
  };

  // Throws InputError if there is a `file` and it does not hold rules.
  RulesText(Fleet& fleet, std::string file);

  // Read again at most once a second. While that fails it gives the last good text, and throws
  // only if there has been none.
  Version Get();
  // Throws RulesError, or Refusal if the rules are a file's.
  void Put(const std::string& text);
  // Why the file cannot be used now; empty if it can.
  std::string Trouble();

 private:
  Version Load();

  Fleet& fleet_;
  const std::string file_;
  std::mutex loading_;  // held while the store or the file is used, and taken before `mutex_`
  std::mutex mutex_;
  std::optional<Version> current_;
  std::string failure_;
  std::chrono::steady_clock::time_point next_load_;
};

}  // namespace laggard::api
