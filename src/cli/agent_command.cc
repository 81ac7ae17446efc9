#include <unistd.h>

#include <memory>

#include "agent/agent.h"
#include "cli/command.h"
#include "launch/plugin_setting.h"
#include "launch/say.h"

namespace laggard {

Action DeclareAgent(Flags& flags) {
  const auto settings = std::make_shared<AgentSettings>(AgentSettings{.folder = "", .say = Say});
  flags.Option("--dir", settings->folder,
               "Serve the runs that record under this folder (default: LAGGARD_DIR, else all)");
  flags.Switch(
      "--with-runs", settings->ends_with_runs,
      "End when no `laggard run` under the folder is left, as the one that it starts does");
  return [settings]() -> int {
    const Options options = ReadOptions();
    for (const std::string& warning : options.warnings) Say(warning);
    if (settings->folder.empty()) {
      settings->folder = Variable(kDirVariable).empty() ? "/" : options.dir;
    }
    RunAgent(*settings, options);
    _exit(0);
  };
}

}  // namespace laggard
