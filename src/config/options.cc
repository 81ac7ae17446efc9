#include "config/options.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>

#include "base/parse_number.h"

namespace laggard {
namespace {

constexpr std::array kTable = {
    OptionInfo{kEnableVariable, &Options::enable, "0", "Record this process."},
    OptionInfo{kDirVariable, &Options::dir, "laggard-recordings", "The folder for recordings."},
    OptionInfo{kJobIdVariable, &Options::job_id, "",
               "Names the job outside Slurm, so that its processes are analysed together."},
    OptionInfo{kKernelEventsVariable, &Options::kernel_events, "1",
               "Ask NCCL for GPU times. With 0, only the time of each call is recorded."},
    OptionInfo{kMaxDiskMbVariable, &Options::max_disk_mb, "256",
               "The most disk space for one process, in MiB. The oldest records go first."},
    OptionInfo{kSimulatedVariable, &Options::simulated, "0",
               "Mark the recording as simulated. Reports say so; no verdict depends on it."},
    OptionInfo{kHostVariable, &Options::host, "",
               "The host's name, in place of Slurm's node name or the system's host name."},
};

// Each Parse leaves `value` alone on bad text, and returns what it expected or else nothing.
std::string_view Parse(std::string_view text, bool& value) {
  std::string word(text);
  for (char& c : word) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  const bool on = word == "1" || word == "true" || word == "yes" || word == "on";
  const bool off = word == "0" || word == "false" || word == "no" || word == "off";
  if (!on && !off) return "0 or 1";
  value = on;
  return {};
}

std::string_view Parse(std::string_view text, uint64_t& value) {
  const uint32_t number = ParseNumber<uint32_t>(text).value_or(0);
  if (number == 0) return "a whole number from 1 to 4294967295";
  value = number;
  return {};
}

std::string_view Parse(std::string_view text, std::string& value) {
  value = text;
  return {};
}

}  // namespace

std::span<const OptionInfo> OptionTable() { return kTable; }

Options ReadOptions(const VariableLookup& lookup) {
  Options options;
  for (const OptionInfo& option : kTable) {
    const auto set = [&](std::string_view text) {
      return std::visit([&](auto field) { return Parse(text, options.*field); }, option.field);
    };
    set(option.default_value);
    const std::string name(option.name);
    const char* text = lookup(name.c_str());
    if (text == nullptr || *text == '\0') continue;
    if (const std::string_view expected = set(text); !expected.empty()) {
      std::string warning = name + "=" + text;
      std::ranges::replace_if(warning, [](unsigned char c) { return std::iscntrl(c) != 0; }, '?');
      warning.append(" is not ").append(expected).append("; using ").append(option.default_value);
      options.warnings.push_back(std::move(warning));
    }
  }
  return options;
}

Options ReadOptions() {
  return ReadOptions([](const char* name) { return std::getenv(name); });
}

}  // namespace laggard
