#include "import/log_line.h"

#include <chrono>

#include "base/time.h"
#include "import/text_match.h"

namespace laggard {
namespace {

// "2024-11-15T05:39:15,491363+00:00", with a point or no fraction, and Z or +0000 as the zone.
std::optional<int64_t> IsoTime(std::string_view stamp) {
  const TextMatch time(stamp, "#-#-#T#:#:#*");
  if (!time || time[0].size() != 4 || time[6].data() != stamp.data() + 19) return std::nullopt;
  const auto part = [&](size_t n) { return time.NumberAt<int32_t>(n).value_or(0); };
  const std::chrono::year_month_day date =
      std::chrono::year(part(0)) / std::chrono::month(part(1)) / std::chrono::day(part(2));
  const size_t zone_at = time[6].find_first_of("Z+-");
  if (!date.ok() || part(0) < 1970 || part(0) > 2200 || zone_at == std::string_view::npos) {
    return std::nullopt;
  }
  int64_t seconds = int64_t{std::chrono::sys_days(date).time_since_epoch().count()} * 86400 +
                    part(3) * 3600 + part(4) * 60 + part(5);
  if (const std::string_view zone = time[6].substr(zone_at); zone != "Z") {
    if (zone.size() < 5) return std::nullopt;
    const auto hours = ParseNumber<int32_t>(zone.substr(1, 2));
    const auto minutes = ParseNumber<int32_t>(zone.substr(zone.size() - 2));
    if (!hours || !minutes) return std::nullopt;
    seconds -= (zone[0] == '-' ? -1 : 1) * (*hours * 3600 + *minutes * 60);
  }
  int64_t ns = seconds * kSecondNs;
  int64_t digit_ns = kSecondNs;
  for (size_t i = 1; i < zone_at && IsDigit(time[6][i]); ++i) {
    digit_ns /= 10;
    ns += (time[6][i] - '0') * digit_ns;
  }
  return ns;
}

// "node07 kernel: text" or "node07 systemd[1]: text".
std::optional<LogLine> ParseSyslogBody(std::string_view body, std::optional<int64_t> time_ns) {
  const TextMatch entry(body, "* *: *");
  if (!entry || !IsName(entry[0])) return std::nullopt;
  if (entry[1] == "kernel") return LogLine{LogSource::kKernel, entry[0], time_ns, entry[2]};
  const TextMatch service(entry[1], "*[#]");
  if (!service || !IsName(service[0])) return std::nullopt;
  return LogLine{LogSource::kService, entry[0], time_ns, entry[2]};
}

std::optional<LogLine> ParseBracketed(std::string_view line) {
  const TextMatch bracketed(line, "[*]*");
  if (!bracketed) return std::nullopt;
  std::string_view stamp = TrimBlanks(bracketed[0]);
  const std::string_view rest = TrimBlanks(bracketed[1]);
  if (TextMatch(rest, "[*] [tid #]*")) return LogLine{LogSource::kFabricManager, {}, {}, rest};
  stamp = TrimBlanks(stamp.substr(0, stamp.find('<')));  // --show-delta
  if (stamp.starts_with('+')) stamp.remove_prefix(1);    // --reltime
  if (const TextMatch uptime{stamp, "#.#"}; uptime && uptime[1].size() == 6) {
    return ParseSyslogBody(rest, {}).value_or(LogLine{.message = rest});
  }
  const std::vector<std::string_view> words = SplitWords(stamp);
  const bool is_ctime = words.size() == 5 && TextMatch(words[3], "#:#:#");
  const bool is_minute = words.size() >= 2 && words.size() <= 3 && !IsDigit(words[0][0]) &&
                         TextMatch(words.back(), "#:#");
  if (is_ctime || is_minute) return LogLine{LogSource::kPerhapsKernel, {}, {}, rest};
  return std::nullopt;
}

std::optional<LogLine> ParseAfterNumber(std::string_view line) {
  if (const TextMatch kmsg{line, "#,#,#,*;*"}; kmsg && !Contains(kmsg[3], " ")) {
    return LogLine{.message = kmsg[4]};
  }
  const TextMatch stamped(line, "* *");
  if (!stamped) return std::nullopt;
  if (TextMatch(stamped[0], "#.#")) {
    return ParseSyslogBody(stamped[1], std::nullopt);  // journalctl -o short-unix
  }
  if (!TextMatch(stamped[0], "#-#-#T#:#:#*")) return std::nullopt;
  const std::optional<int64_t> time_ns = IsoTime(stamped[0]);
  const TextMatch dmesg(stamped[0], "*,#*");
  if (dmesg && dmesg[1].size() == 6) return LogLine{LogSource::kKernel, {}, time_ns, stamped[1]};
  return ParseSyslogBody(stamped[1], time_ns);
}

// "Aug 17 06:18:01 node07 ..." or the journal's "Sat 2024-08-17 06:18:01 UTC node07 ...".
std::optional<LogLine> ParseAfterWord(std::string_view line) {
  if (line.size() < 16 || line[3] != ' ') return std::nullopt;
  const std::string_view rest = TrimBlanks(line.substr(3));
  if (const TextMatch short_form{rest, "# #:#:#* *"}) return ParseSyslogBody(short_form[5], {});
  const TextMatch full(rest, "#-#-# #:#:# * *");
  return full ? ParseSyslogBody(full[7], {}) : std::nullopt;
}

std::optional<LogLine> ParseStamped(std::string_view line) {
  if (const TextMatch raw{line, "<#>*"}) line = raw[1];
  if (const TextMatch decoded{line, "kern *:*:*"}) line = TrimBlanks(decoded[2]);
  if (line.empty()) return std::nullopt;
  if (line[0] == '[') return ParseBracketed(line);
  return IsDigit(line[0]) ? ParseAfterNumber(line) : ParseAfterWord(line);
}

}  // namespace

std::optional<LogLine> ParseLogLine(std::string_view line) {
  if (const std::optional<LogLine> stamped = ParseStamped(line)) return stamped;
  // NVIDIA's lines are known after any prefix, or none.
  for (const std::string_view mark : {"NVRM: ", "nvidia-nvswitch"}) {
    const size_t at = line.find(mark);
    if (at == std::string_view::npos) continue;
    if (mark == "NVRM: " || Contains(line, "SXid (")) return LogLine{.message = line.substr(at)};
  }
  const size_t at = line.find("fabric manager NVIDIA GPU driver");
  if (at == std::string_view::npos) return std::nullopt;
  return LogLine{LogSource::kFabricManager, {}, {}, line.substr(at)};
}

}  // namespace laggard
