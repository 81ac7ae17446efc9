#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "diagnosis/options.h"
#include "model/fleet.h"

namespace laggard::api {

// The values of a query. An empty one is absent, but sets a flag. A bad one throws Refusal,
// which names it.
class Query {
 public:
  explicit Query(const std::map<std::string, std::string>& values) : values_(values) {}

  std::string Text(const char* name) const;
  bool Flag(const char* name) const;
  std::optional<int64_t> UnixTime(const char* name) const;
  // Unix seconds, or "90s" after the job's start.
  std::optional<TimeBound> JobTime(const char* name) const;
  std::vector<std::string> Hosts() const;
  std::optional<JobState> State() const;
  size_t Limit() const;

 private:
  [[noreturn]] void Refuse(const char* name, const std::string& expected) const;

  const std::map<std::string, std::string>& values_;
};

}  // namespace laggard::api
