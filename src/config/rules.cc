#include "config/rules.h"

#include <fnmatch.h>

#include <algorithm>
#include <set>

#include "base/host_list.h"
#include "config/options.h"

namespace laggard {
namespace {

// Every rank expands them all as it starts.
constexpr size_t kMostHostsInRules = 2 * kMostListedHosts;
constexpr std::string_view kRuleSpace = " \t";

std::string Shown(std::string_view text) {
  constexpr size_t kLongestShown = 60;
  return "'" + std::string(text.substr(0, kLongestShown)) +
         (text.size() > kLongestShown ? "...'" : "'");
}

std::string OnlyAscii(std::string text) {
  std::ranges::replace_if(text, [](unsigned char c) { return c < ' ' || c > '~'; }, '?');
  return text;
}

// Takes the next word from `line`, without its quotes. Gives nothing at a comment or the end.
std::optional<std::string> TakeWord(std::string_view& line) {
  line.remove_prefix(std::min(line.find_first_not_of(kRuleSpace), line.size()));
  if (line.empty() || line.front() == '#') return std::nullopt;
  std::string word;
  bool is_quoted = false;
  for (; !line.empty(); line.remove_prefix(1)) {
    const char c = line.front();
    if (!is_quoted && kRuleSpace.find(c) != std::string_view::npos) break;
    if (static_cast<unsigned char>(c) < ' ') {
      throw std::invalid_argument("it holds a control character");
    }
    if (c == '"') {
      is_quoted = !is_quoted;
    } else {
      word.push_back(c);
    }
  }
  if (is_quoted) throw std::invalid_argument("a \" is not closed");
  return word;
}

std::vector<std::string> ItemsOf(const std::string& key, const std::string& value) {
  std::vector<std::string> items;
  for (size_t start = 0; start <= value.size(); start += items.back().size() + 1) {
    items.push_back(value.substr(start, value.find(',', start) - start));
    if (items.back().empty()) throw std::invalid_argument(key + " has an empty item");
  }
  return items;
}

bool SwitchOf(const std::string& key, const std::string& value) {
  if (value != "on" && value != "off") {
    throw std::invalid_argument(key + " is on or off, not " + Shown(value));
  }
  return value == "on";
}

void SetField(Rule& rule, const std::string& key, const std::string& value) {
  if (key == "job") {
    rule.jobs = ItemsOf(key, value);
  } else if (key == "user") {
    rule.users = ItemsOf(key, value);
  } else if (key == "partition") {
    rule.partitions = ItemsOf(key, value);
  } else if (key == "hosts") {
    rule.hosts = value;
  } else if (key == "name") {
    rule.name = value;
  } else if (key == "command") {
    rule.command = value;
  } else if (key == "record") {
    rule.settings.record = SwitchOf(key, value);
  } else if (key == "stacks") {
    rule.settings.stacks = SwitchOf(key, value);
  } else if (key != "cuda") {
    throw std::invalid_argument(
        Shown(key) +
        " is none of job, user, partition, hosts, name, command, record, stacks, cuda");
  } else if (std::ranges::count(kCudaProfiles, value) == 0) {
    throw std::invalid_argument("cuda is off, kernels or instructions, not " + Shown(value));
  } else {
    rule.settings.cuda = value;
  }
}

std::optional<Rule> ParseRule(std::string_view line) {
  Rule rule;
  std::set<std::string> keys;
  while (const std::optional<std::string> word = TakeWord(line)) {
    const size_t equals = word->find('=');
    if (equals == std::string::npos || equals + 1 == word->size()) {
      throw std::invalid_argument(Shown(*word) + " is not of the form key=value");
    }
    const std::string key = word->substr(0, equals);
    SetField(rule, key, word->substr(equals + 1));
    if (!keys.insert(key).second) throw std::invalid_argument(key + " is given twice");
  }
  if (keys.empty()) return std::nullopt;
  if (rule.settings == RuleSettings()) {
    throw std::invalid_argument("it sets none of record, stacks and cuda");
  }
  return rule;
}

size_t CountHosts(const std::string& list) {
  try {
    return list.empty() ? 0 : ExpandHostList(list).size();
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument("hosts is no host list: " + std::string(error.what()));
  }
}

bool Meets(const Rule& rule, const RuleSubject& subject, const std::set<std::string>& hosts) {
  const auto any = [](const std::vector<std::string>& items, const auto& fits) {
    return items.empty() || std::ranges::any_of(items, fits);
  };
  const auto like = [](const std::string& pattern, const std::string& text) {
    return pattern.empty() || fnmatch(pattern.c_str(), text.c_str(), 0) == 0;
  };
  const JobIdentity& job = subject.job;
  return any(rule.jobs, [&](const auto& id) { return JobIsSelected(job, id); }) &&
         any(rule.users,
             [&](const auto& user) { return user == job.user || user == subject.uid; }) &&
         any(rule.partitions, [&](const auto& name) { return name == job.partition; }) &&
         like(rule.name, job.name) && like(rule.command, subject.command) &&
         (rule.hosts.empty() ||
          any(ExpandHostList(rule.hosts), [&](const auto& host) { return hosts.contains(host); }));
}

}  // namespace

RulesError::RulesError(size_t line, const std::string& cause)
    : std::invalid_argument("line " + std::to_string(line) + ": " + OnlyAscii(cause)) {}

std::vector<Rule> ParseRules(std::string_view text) {
  if (text.size() > kMostRulesBytes) {
    throw RulesError(std::ranges::count(text.substr(0, kMostRulesBytes), '\n') + 1,
                     "the rules are longer than 64 KiB");
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  std::vector<Rule> rules;
  size_t hosts = 0;
  for (size_t number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(line.size());
    text.remove_prefix(std::min<size_t>(text.starts_with("\r\n") ? 2 : 1, text.size()));
    try {
      std::optional<Rule> rule = ParseRule(line);
      if (!rule) continue;
      hosts += CountHosts(rule->hosts);
      rules.push_back(std::move(*rule));
    } catch (const std::invalid_argument& error) {
      throw RulesError(number, error.what());
    }
    if (hosts > kMostHostsInRules) throw RulesError(number, "the rules name too many hosts");
  }
  return rules;
}

RuleSettings SettingsFor(const std::vector<Rule>& rules, const RuleSubject& subject) {
  const std::set<std::string> hosts(subject.hosts.begin(), subject.hosts.end());
  RuleSettings settings;
  for (const Rule& rule : rules) {
    if (!Meets(rule, subject, hosts)) continue;
    if (rule.settings.record) settings.record = rule.settings.record;
    if (rule.settings.stacks) settings.stacks = rule.settings.stacks;
    if (rule.settings.cuda) settings.cuda = rule.settings.cuda;
  }
  return settings;
}

}  // namespace laggard
