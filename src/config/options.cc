#include "config/options.h"

#include <unistd.h>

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
    OptionInfo{kNetworkStepsVariable, &Options::network_steps, "0",
               "Total the network sends to each peer, so that a slow NIC or link can be named."},
    OptionInfo{kAgentVariable, &Options::agent, "1",
               "`laggard run` starts an agent on the node. With 0, no agent samples the job."},
    OptionInfo{
        kNodeDirVariable, &Options::node_dir, "",
        "The node-local folder where plugin and agent meet. Unset, it is `/dev/shm/laggard-UID`."},
    OptionInfo{kStacksVariable, &Options::stacks, "1",
               "The agent samples the ranks' stacks, and the plugin permits that."},
    OptionInfo{kStacksHzVariable, &Options::stacks_hz, "1",
               "How often each rank's stacks are sampled, per second. A job's first seconds, and "
               "those after a finding, get at least 25."},
    OptionInfo{kPySpyVariable, &Options::py_spy, "", "The path of py-spy."},
    OptionInfo{kCudaProfileVariable, &Options::cuda_profile, "off",
               "What CUPTI profiles: `off`, `kernels`, or `instructions` as well.", kCudaProfiles},
    OptionInfo{kCudaBurstMsVariable, &Options::cuda_burst_ms, "2000",
               "The length of one burst of CUDA profiling, in milliseconds."},
    OptionInfo{kCudaIntervalSVariable, &Options::cuda_interval_s, "60",
               "The time from one burst to the next, in seconds."},
    OptionInfo{kCuptiLibraryVariable, &Options::cupti_library, "",
               "The name or path of the CUPTI library."},
    OptionInfo{kNvmlLibraryVariable, &Options::nvml_library, "libnvidia-ml.so.1",
               "The name or path of the NVML library that the agent and `laggard check` load."},
    OptionInfo{kSystemRootVariable, &Options::system_root, "/",
               "The folder that holds `proc` and `sys`, as in a container that mounts the host's."},
    OptionInfo{kServerVariable, &Options::server, "",
               "The server's URL. An agent takes several, with commas between them."},
    OptionInfo{kTokenVariable, &Options::token, "", "The token that is shown to the server."},
    OptionInfo{kTokenFileVariable, &Options::token_file, "",
               "A file that holds the token. It beats `LAGGARD_TOKEN`."},
    OptionInfo{kCaFileVariable, &Options::ca_file, "",
               "The certificates to trust for the server, in place of the system's."},
    OptionInfo{kSiteDirVariable, &Options::site_dir, "/run/laggard",
               "The node-local folder in which the site's agent leaves the rules for the plugin."},
    OptionInfo{kJobStartVariable, &Options::job_start, "",
               "Set by the TaskProlog, so that all ranks follow the rules of the same moment."},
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

// The same for a text that must be one of `choices`.
std::string ExpectedChoice(std::string_view text, std::span<const std::string_view> choices) {
  if (choices.empty() || std::ranges::find(choices, text) != choices.end()) return {};
  std::string expected(choices.front());
  for (size_t i = 1; i < choices.size(); ++i) {
    expected.append(i + 1 < choices.size() ? ", " : " or ").append(choices[i]);
  }
  return expected;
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
    std::string expected = ExpectedChoice(text, option.choices);
    if (expected.empty()) expected = set(text);
    if (!expected.empty()) {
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

std::string NodeFolder(const Options& options) {
  if (!options.node_dir.empty()) return options.node_dir;
  return "/dev/shm/laggard-" + std::to_string(geteuid());
}

std::string HostName(const Options& options) {
  if (!options.host.empty()) return options.host;
  std::array<char, 256> name{};
  if (const char* node = std::getenv("SLURMD_NODENAME"); node != nullptr && *node != '\0') {
    return std::string(std::string_view(node).substr(0, name.size()));
  }
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace laggard
