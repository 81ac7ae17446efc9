#include <iostream>
#include <memory>

#include "cli/command.h"
#include "cli/reporting.h"
#include "launch/launch.h"

namespace laggard {

Action DeclareRun(Flags& flags) {
  struct Arguments {
    LaunchOptions launch;
    bool no_kernel_events = false;
  };
  const auto arguments = std::make_shared<Arguments>();
  flags.Option("--dir", arguments->launch.dir,
               "Make this run's folder here (default: LAGGARD_DIR, else ./laggard-recordings)");
  flags.Switch("--no-kernel-events", arguments->no_kernel_events,
               "Ask NCCL for no GPU times: cheaper, but only late CPUs and hangs can be seen");
  flags.Remainder("command", arguments->launch.command, "The job, after --");
  return [arguments] {
    arguments->launch.kernel_events = !arguments->no_kernel_events;
    return EndLike(Launch(arguments->launch, [](const std::filesystem::path& folder) {
      std::cerr << '\n';
      AnalyzeAndReport({folder}, {}, ReportFormat::kText, std::cerr);
    }));
  };
}

}  // namespace laggard
