#include "server/api/query.h"

#include <fmt/format.h>

#include <cmath>

#include "base/host_list.h"
#include "base/parse_number.h"
#include "base/text.h"
#include "base/time.h"
#include "server/api/refusal.h"

namespace laggard::api {
namespace {

constexpr size_t kDefaultLimit = 1000;
constexpr size_t kMostLimit = 10'000;
constexpr double kMostSeconds = 4.5e9;  // the sum of two fits 63 bits as nanoseconds

std::optional<int64_t> SecondsAsNs(std::string_view text) {
  const double seconds = ParseNumber<double>(text).value_or(-1);
  if (!(seconds >= 0 && seconds < kMostSeconds)) return std::nullopt;
  return std::llround(seconds * kSecondNs);
}

}  // namespace

std::string Query::Text(const char* name) const {
  const auto found = values_.find(name);
  return found == values_.end() ? "" : found->second;
}

bool Query::Flag(const char* name) const {
  const std::string text = Text(name);
  if (text == "0" || text == "false" || !values_.contains(name)) return false;
  if (!text.empty() && text != "1" && text != "true") Refuse(name, "1 or 0");
  return true;
}

std::optional<int64_t> Query::UnixTime(const char* name) const {
  const std::optional<int64_t> ns = SecondsAsNs(Text(name));
  if (!ns && !Text(name).empty()) Refuse(name, "Unix seconds");
  return ns;
}

std::optional<TimeBound> Query::JobTime(const char* name) const {
  std::string text = Text(name);
  if (text.empty()) return std::nullopt;
  const bool from_job_start = text.ends_with('s');
  if (from_job_start) text.pop_back();
  const std::optional<int64_t> ns = SecondsAsNs(text);
  if (!ns) Refuse(name, "Unix seconds, or seconds after the job's start such as 90s");
  return TimeBound{*ns, from_job_start};
}

std::vector<std::string> Query::Hosts() const {
  const std::string list = Text("hosts");
  try {
    return list.empty() ? std::vector<std::string>() : ExpandHostList(list);
  } catch (const std::invalid_argument& error) {
    throw Refusal(400, "hosts: " + Printable(error.what()));
  }
}

std::optional<JobState> Query::State() const {
  const std::string text = Text("state");
  if (text.empty()) return std::nullopt;
  for (const JobState state : {JobState::kRunning, JobState::kEnded, JobState::kSilent}) {
    if (Name(state) == text) return state;
  }
  Refuse("state", "running, ended or silent");
}

size_t Query::Limit() const {
  const std::string text = Text("limit");
  const size_t limit = text.empty() ? kDefaultLimit : ParseNumber<size_t>(text).value_or(0);
  if (limit == 0 || limit > kMostLimit) {
    Refuse("limit", "a number from 1 to " + FormatCount(kMostLimit));
  }
  return limit;
}

void Query::Refuse(const char* name, const std::string& expected) const {
  throw Refusal(400, fmt::format("{}={}: expected {}", name, Printable(Text(name)), expected));
}

}  // namespace laggard::api
