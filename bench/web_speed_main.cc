// Records a modelled job of 16,384 ranks, for tests/web/draw_time.mjs to time its page.
#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <filesystem>
#include <stdexcept>
#include <string>

#include "base/scratch_folder.h"
#include "sim/job_model.h"

namespace laggard::bench {
namespace {

constexpr int kRanks = 16'384;
constexpr int kSlowRank = 11'111;

int TimeDrawing() {
  const ScratchFolder scratch("laggard-web");
  sim::WriteRecordings({.layout = sim::Layout::kThreeD,
                        .ranks = kRanks,
                        .group_size = 8,
                        .stages = 8,
                        .steps = 40,
                        .fault = {sim::FaultKind::kSlowGpu, kSlowRank, 1.5},
                        .layers = 1,
                        .micro_batches = 2},
                       scratch.path() / "recordings");
  std::string node = "node";
  std::string script = LAGGARD_DRAW_TIME_SCRIPT;
  std::string laggard = std::filesystem::read_symlink("/proc/self/exe").parent_path() / "laggard";
  std::string folder = scratch.path();
  std::string place = fmt::format("{}", static_cast<double>(kSlowRank) / kRanks);
  const std::array<char*, 6> words = {node.data(),   script.data(), laggard.data(),
                                      folder.data(), place.data(),  nullptr};
  pid_t child = 0;
  int status = 0;
  if (posix_spawnp(&child, words[0], nullptr, nullptr, words.data(), environ) != 0 ||
      waitpid(child, &status, 0) != child) {
    throw std::runtime_error("cannot run node");
  }
  return status == 0 ? 0 : 1;
}

}  // namespace
}  // namespace laggard::bench

int main(int argc, char** argv) try {
  if (argc == 1) return laggard::bench::TimeDrawing();
  std::puts("usage: ./dev bench web\nTimes the page of a job of 16,384 ranks in Chromium.");
  return std::string(argv[1]) == "--help" ? 0 : 2;
} catch (const std::exception& error) {
  std::fprintf(stderr, "web_speed: %s\n", error.what());
  return 2;
}
