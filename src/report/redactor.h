#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include "model/job_report.h"
#include "model/reading.h"

namespace laggard {

// Replaces what is private to a site with aliases such as "[host-1]", the same wherever it occurs.
// Names must be learnt first. Paths and IP addresses are also known by their form.
class Redactor {
 public:
  enum class Kind : uint8_t { kHost, kJob, kUser, kProcess, kPath, kAddress, kPlace, kSetting };

  void Learn(Kind kind, std::string_view secret);
  void LearnFrom(const JobReport& job);
  void LearnFrom(const Node& node);
  void LearnFrom(const NodeSample& sample);

  // For a field that is known to hold one, however short.
  std::string Alias(Kind kind, std::string_view secret);
  bool IsAlias(std::string_view text) const { return aliases_.contains(text); }
  // Any text. A short number or setting within it goes only after "job " or its variable's name,
  // since it could be a count.
  std::string Redact(std::string_view text);

 private:
  struct Found {
    size_t size = 0;
    Kind kind = Kind::kPath;
  };

  Found KnownAt(std::string_view text, size_t at) const;
  static Found ByFormAt(std::string_view text, size_t at);

  std::map<std::string, Kind, std::less<>> secrets_;
  std::set<size_t> sizes_;
  std::map<Kind, std::map<std::string, size_t, std::less<>>> numbers_;
  std::set<std::string, std::less<>> aliases_;
};

}  // namespace laggard
