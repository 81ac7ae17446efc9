#pragma once

#include <cstddef>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "model/fleet.h"

namespace laggard {

inline constexpr size_t kMostRulesBytes = 64 << 10;

// The message begins "line 3: ", and is safe to print.
class RulesError : public std::invalid_argument {
 public:
  RulesError(size_t line, const std::string& cause);
};

// What is unset is left to other rules.
struct RuleSettings {
  std::optional<bool> record;
  std::optional<bool> stacks;
  std::optional<std::string> cuda;  // one of kCudaProfiles

  bool operator==(const RuleSettings&) const = default;
};

// One line, such as "partition=gpu user=ana,bo record=on cuda=kernels". A job must meet each
// condition that is not empty, by any one of its items.
struct Rule {
  std::vector<std::string> jobs;
  std::vector<std::string> users;
  std::vector<std::string> partitions;
  std::string hosts;    // a Slurm host list
  std::string name;     // a pattern, with * and ?
  std::string command;  // the same
  RuleSettings settings;
};

// What rules know of a job.
struct RuleSubject {
  JobIdentity job;
  std::string uid;
  std::vector<std::string> hosts;  // all of the job's; empty if they are not known
  std::string command;
};

// Throws RulesError.
std::vector<Rule> ParseRules(std::string_view text);

// For each setting, the last rule that the job meets and that has it.
RuleSettings SettingsFor(const std::vector<Rule>& rules, const RuleSubject& subject);

}  // namespace laggard
