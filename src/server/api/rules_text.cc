#include "server/api/rules_text.h"

#include <sys/stat.h>

#include "base/error.h"
#include "base/input_file.h"
#include "base/parse_number.h"
#include "base/time.h"
#include "base/unix_clock.h"
#include "config/rules.h"
#include "server/api/refusal.h"

namespace laggard::api {
namespace {

constexpr std::chrono::seconds kFreshFor{1};
constexpr const char* kSettingGroup = "rules";  // the time of the change on a line, then the text

}  // namespace

RulesText::RulesText(Fleet& fleet, std::string file) : fleet_(fleet), file_(std::move(file)) {
  if (!file_.empty()) current_ = Load();
}

RulesText::Version RulesText::Load() {
  if (file_.empty()) {
    const std::vector<Setting> settings = fleet_.store().Settings(kSettingGroup);
    if (settings.empty()) return {};
    const std::string& stored = settings.front().text;
    const size_t line_end = stored.find('\n');
    return {stored.substr(line_end + 1), ParseNumber<int64_t>(stored.substr(0, line_end))};
  }
  std::string text = InputFile(file_).ReadRest(kMostRulesBytes + 1);
  try {
    ParseRules(text);
  } catch (const RulesError& error) {
    throw InputError(file_, error.what());
  }
  struct stat status{};
  if (stat(file_.c_str(), &status) != 0) return {text};
  return {text, status.st_ctim.tv_sec};  // a file that is moved into place keeps its mtime
}

RulesText::Version RulesText::Get() {
  std::unique_lock lock(mutex_);
  if (current_ && std::chrono::steady_clock::now() < next_load_) return *current_;
  // While one caller waits for a slow store, the others get the last text.
  std::unique_lock loading(loading_, std::try_to_lock);
  if (!loading && current_) return *current_;
  if (!loading) {
    lock.unlock();
    loading.lock();
    lock.lock();
  }
  if (std::chrono::steady_clock::now() >= next_load_) {
    lock.unlock();
    std::optional<Version> loaded;
    std::string failure;
    try {
      loaded = Load();
    } catch (const std::runtime_error& error) {
      failure = error.what();
    }
    lock.lock();
    if (loaded) current_ = std::move(loaded);
    failure_ = std::move(failure);
    next_load_ = std::chrono::steady_clock::now() + kFreshFor;
  }
  if (!current_) throw std::runtime_error(failure_);
  return *current_;
}

void RulesText::Put(const std::string& text) {
  if (!file_.empty())
    throw Refusal(409, "this server's rules are those of " + file_ + "; edit that");
  ParseRules(text);
  const std::scoped_lock loading(loading_);
  const int64_t now_s = UnixNowNs() / kSecondNs;
  fleet_.store().PutSetting({kSettingGroup, "text", std::to_string(now_s) + "\n" + text});
  const std::scoped_lock lock(mutex_);
  current_ = {text, now_s};
}

std::string RulesText::Trouble() {
  if (file_.empty()) return "";
  Get();
  const std::scoped_lock lock(mutex_);
  return failure_.empty() ? "" : "The last good rules stay in force: " + failure_;
}

}  // namespace laggard::api
