#include "config/control_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cstdio>
#include <system_error>

#include "base/parse_number.h"
#include "config/rules.h"
#include "config/small_file.h"

namespace laggard {
namespace {

// The file is a series of texts, each ended by a zero byte: this one, the spool, and then the time
// and the text of each version.
constexpr std::string_view kControlMagic = "laggard control 1";
constexpr size_t kMostControlBytes = (Control::kMostVersions + 1) * kMostRulesBytes;

}  // namespace

std::string_view Control::RulesAt(int64_t time_s) const {
  std::string_view text;
  for (const RulesVersion& version : versions) {
    if (&version == versions.data() || version.since_s <= time_s) text = version.text;
  }
  return text;
}

std::string ControlPath(const std::string& folder) { return folder + "/control"; }

void WriteControl(const std::string& folder, const Control& control) {
  std::vector<std::string> texts = {std::string(kControlMagic), control.spool};
  for (const RulesVersion& version : control.versions) {
    texts.insert(texts.end(), {std::to_string(version.since_s), version.text});
  }
  const std::string path = ControlPath(folder);
  const std::string unfinished = path + ".new";
  unlink(unfinished.c_str());
  const FileDescriptor file(
      open(unfinished.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (!file.valid() || !file.WriteAll(JoinTexts(texts)) || fchmod(file.number(), 0644) != 0 ||
      std::rename(unfinished.c_str(), path.c_str()) != 0) {
    throw std::system_error(errno, std::generic_category(), path);
  }
}

std::optional<Control> ReadControl(const std::string& folder) {
  const std::vector<std::string> texts = ReadTrustedTexts(ControlPath(folder), kMostControlBytes);
  if (texts.empty() || texts.size() % 2 != 0 || texts[0] != kControlMagic ||
      !texts[1].starts_with('/')) {
    return std::nullopt;
  }
  Control control{.spool = texts[1]};
  for (size_t i = 2; i < texts.size(); i += 2) {
    const std::optional<int64_t> since_s = ParseNumber<int64_t>(texts[i]);
    if (!since_s) return std::nullopt;
    control.versions.push_back({*since_s, texts[i + 1]});
  }
  return control;
}

}  // namespace laggard
